"""Turns a recipe and KEY=VALUE overrides into a checked `Config`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml
from pydantic import ValidationError

from segre_dist import console
from segre_dist.config import Config
from segre_dist.config.objectives import AnyObjectiveConfig
from segre_dist.config.section import Section
from segre_dist.errors import UserError, suggestion
from segre_dist.shipped import own_or_shipped, shipped
from segre_dist.store.atomic import atomic_file
from segre_dist.store.migrate import EARLIER_DEFAULTS, is_implied_smoothing
from segre_dist.store.run_folder import saved_settings

_KEYS = Config.settings()
_SECTIONS = sorted({key.rpartition(".")[0] for key in _KEYS if "." in key})
_SHIPPED = {"recipe": "recipes", "sweep": "recipes/sweeps"}
_NULL = "tag:yaml.org,2002:null"
# Setting the one clears a lower layer's other.
_RIVALS = {f"{stage}.{a}": f"{stage}.{b}" for stage in ("mle", "train") for a, b in permutations(["steps", "epochs"])}
_RIVALS["objective.label_smoothing"] = "mle.label_smoothing"
_DATA = ("data.train", "data.validation", "data.test")
_warn_once = cache(console.warn)


class Setting(NamedTuple):
    # Values stay text until the config types them. YAML alone would read the folder 007 as 7, and 2e-3 as text.
    text: str | None
    origin: str


type Layer = dict[str, Setting]


def load_config(recipe: str, overrides: Sequence[str] = ()) -> Config:
    return layered_config(recipe, Path(), [dict(map(parse_override, overrides))])


def layered_config(recipe: str, folder: Path, layers: Iterable[Layer]) -> Config:
    """The recipe, looked for in `folder`, under each layer in turn."""
    settings = _merged([*_read_recipe(recipe, folder, ()), *layers])
    nested: dict[str, Any] = {"data": {}}
    for key, setting in settings.items():
        if setting.text is not None:
            *sections, name = key.split(".")
            section = nested
            for part in sections:
                section = section.setdefault(part, {})
            section[name] = setting.text
    config = checked(Config, nested, {key: setting.origin for key, setting in settings.items()})
    for name in sorted(set(nested.get("objective", ())) - set(type(config.objective).model_fields)):
        if getattr(AnyObjectiveConfig(**nested["objective"]), name) != _KEYS[key := f"objective.{name}"].default:
            _warn_once(f"{settings[key].origin}: objective.name={config.objective.name} does not use {key}.")
    return config


def checked[S: Section](section: type[S], values: Mapping[str, Any], origins: Mapping[str, str] | None = None) -> S:
    """Builds a section of the config, with the first mistake as a `UserError`."""
    try:
        return section.model_validate(values)
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join(map(str, error["loc"]))
        if error["type"] == "missing":
            raise UserError(f"{key} is not set. Add {key}=FILE to the command, or set it in the recipe.") from None
        if error["type"] == "extra_forbidden":
            raise UserError(f"{key} is unknown. {suggestion(key, section.model_fields)}") from None
        if error["type"] == "value_error":
            raise UserError(f"{key}: {error['ctx']['error']}.".removeprefix(": ")) from None
        origin = f"{origins[key]}: " if origins and key in origins else ""
        raise UserError(f"{origin}{key}={error['input']} is not valid. {error['msg']}.") from None


def known_key(key: str, origin: str) -> str:
    if key in _KEYS:
        return key
    if key in _SECTIONS:
        inside = [known for known in _KEYS if known.startswith(f"{key}.")]
        raise UserError(f"{origin}: {key} is a section, not a setting. Its settings are {', '.join(inside)}.")
    # The right name in the wrong section is the likeliest mistake after a typo.
    namesakes = [known for known in _KEYS if known.split(".")[-1] == key.split(".")[-1]]
    hint = f"Did you mean {' or '.join(namesakes)}?" if namesakes else suggestion(key, [*_KEYS, *_SECTIONS])
    raise UserError(f"{origin}: unknown setting {key}. {hint}")


def parse_override(override: str) -> tuple[str, Setting]:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"Expected KEY=VALUE, such as train.steps=100, but got {override!r}.")
    return known_key(key, "command line"), Setting(None if text in ("", "null") else text, "command line")


def _merged(layers: Sequence[Layer]) -> Layer:
    """A layer's objective.* values are for the objective that it names, and its data.overlap=keep for its own data."""
    merged: Layer = {}
    for index, layer in enumerate(layers):
        last = {key: setting.text for later in layers[index:] for key, setting in later.items()}
        texts, dropped = {key: setting.text for key, setting in layer.items()}, []
        if "objective.name" in texts and (texts["objective.name"] or "segre") != (last["objective.name"] or "segre"):
            dropped += [key for key in layer if key.startswith("objective.")]
        is_other_data = texts.keys() & _DATA and any(last.get(key) not in (None, texts.get(key)) for key in _DATA)
        dropped += ["data.overlap"] if texts.get("data.overlap") == "keep" and is_other_data else []
        cleared = [_RIVALS.get(key) for key in texts if texts[key] is not None]
        merged = {key: x for key, x in merged.items() if key not in cleared}
        merged |= {key: x for key, x in layer.items() if key not in dropped}
    return merged


def find_shipped(name: str, folder: Path, kind: Literal["recipe", "sweep"]) -> Path:
    """A file in `folder`, or else the shipped one of that name."""
    names = {path.stem: path for path in sorted(shipped(_SHIPPED[kind]).glob("*.yaml"))}
    if (folder / name).is_file():
        return folder / name
    if name in names:
        return own_or_shipped(_SHIPPED[kind], names[name].name)
    raise UserError(f"{name} is neither a file nor a shipped {kind}. {suggestion(name, names)}")


def read_yaml(path: Path) -> yaml.Node | None:
    try:
        with path.open("rb") as stream:
            return yaml.compose(stream, yaml.SafeLoader)
    except RecursionError:
        raise UserError(f"{path} is nested too deeply.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def entries(node: yaml.Node | None, path: Path) -> Iterator[tuple[str, yaml.Node, str]]:
    """Each name of a mapping, with its value and its place in the file."""
    if node is None or node.tag == _NULL:
        return
    if not isinstance(node, yaml.MappingNode):
        raise UserError(f"{path}:{node.start_mark.line + 1}: expected lines such as `seed: 1`.")
    for name, value in node.value:
        where = f"{path}:{name.start_mark.line + 1}"
        if not isinstance(name, yaml.ScalarNode):
            raise UserError(f"{where}: a key must be a name, not a list or a mapping.")
        yield name.value, value, where


def setting_of(key: str, node: yaml.Node, origin: str, path: Path) -> Setting:
    if not isinstance(node, yaml.ScalarNode):
        raise UserError(f"{origin}: {key} takes a single value.")
    return Setting(None if node.tag == _NULL else node.value.replace("$RECIPE_DIR", str(path.parent)), origin)


def read_settings(node: yaml.Node | None, path: Path, also: Sequence[str] = ()) -> dict[str, Setting]:
    """A mapping of settings, nested or dotted. It may `also` have those keys."""
    settings: dict[str, Setting] = {}
    for key, value, origin in flat_entries(node, path):
        if key in settings:
            raise UserError(f"{origin}: {key} is already set at {settings[key].origin}.")
        settings[key] = setting_of(key if key in also else known_key(key, origin), value, origin, path)
    return settings


def flat_entries(node: yaml.Node | None, path: Path, prefix: str = "") -> Iterator[tuple[str, yaml.Node, str]]:
    for name, value, origin in entries(node, path):
        if prefix + name in _SECTIONS and (value.tag == _NULL or isinstance(value, yaml.MappingNode)):
            yield from flat_entries(value, path, f"{prefix}{name}.")
        else:
            yield prefix + name, value, origin


def _read_recipe(recipe: str, folder: Path, including: tuple[Path, ...]) -> list[Layer]:
    """Its bases, and then itself."""
    path = find_shipped(recipe, folder, "recipe")
    if path.resolve() in including:
        raise UserError(f"{path} is its own base.")
    settings = read_settings(read_yaml(path), path, also=["base"])
    saved, base = saved_settings(path), settings.pop("base", None)
    name, smoothing = saved.get("objective.name", "segre"), saved.get("objective.label_smoothing", 0)
    if "mle.label_smoothing" not in saved and is_implied_smoothing(name, smoothing):
        del settings["objective.label_smoothing"]
    if saved:
        settings = {key: Setting(x, str(path)) for key, x in EARLIER_DEFAULTS.items()} | settings
    if base is None or base.text is None:
        return [settings]
    return [*_read_recipe(base.text, path.parent, (*including, path.resolve())), settings]


def write_recipe(path: Path, config: Config) -> None:
    """With every setting."""
    with atomic_file(path) as partial:
        partial.write_text(yaml.safe_dump(config.model_dump(), sort_keys=False))
