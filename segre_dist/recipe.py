"""Turns a recipe and KEY=VALUE overrides into a checked `Config`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml
from pydantic import ValidationError

from segre_dist.config import Config, Section
from segre_dist.errors import UserError, suggestion
from segre_dist.shipped import shipped
from segre_dist.store.atomic import atomic_file

_KEYS = [key for key, _ in Config.settings()]
_SECTIONS = sorted({key.rpartition(".")[0] for key in _KEYS if "." in key})
_SHIPPED = {"recipe": "recipes", "sweep": "recipes/sweeps"}
_NULL = "tag:yaml.org,2002:null"
_RIVALS = {"steps": "epochs", "epochs": "steps"}


class Setting(NamedTuple):
    # Values stay text until the config types them. YAML alone would read the folder 007 as 7, and 2e-3 as text.
    text: str | None
    origin: str


def load_config(recipe: str, overrides: Sequence[str] = ()) -> Config:
    return layered_config(recipe, Path(), [dict(map(parse_override, overrides))])


def layered_config(recipe: str, folder: Path, layers: Iterable[dict[str, Setting]]) -> Config:
    """The recipe, looked for in `folder`, under each layer in turn."""
    settings = reduce(_merge, layers, _read_recipe(recipe, folder, ()))
    nested: dict[str, Any] = {"data": {}}
    for key, setting in settings.items():
        if setting.text is not None:
            *sections, name = key.split(".")
            section = nested
            for part in sections:
                section = section.setdefault(part, {})
            section[name] = setting.text
    return checked(Config, nested, {key: setting.origin for key, setting in settings.items()})


def checked[S: Section](section: type[S], values: Mapping[str, Any], origins: Mapping[str, str] | None = None) -> S:
    """Builds a section of the config, with the first mistake as a `UserError`."""
    try:
        return section.model_validate(values)
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join(map(str, error["loc"]))
        if error["type"] == "missing":
            raise UserError(f"{key} is not set. Add {key}=FILE to the command, or set it in the recipe.") from None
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


def _merge(base: dict[str, Setting], top: dict[str, Setting]) -> dict[str, Setting]:
    given = [key.rpartition(".") for key, setting in top.items() if setting.text is not None]
    cleared = {f"{section}.{_RIVALS[name]}" for section, _, name in given if name in _RIVALS}
    return {key: setting for key, setting in base.items() if key not in cleared} | top


def find_shipped(name: str, folder: Path, kind: Literal["recipe", "sweep"]) -> Path:
    """A file in `folder`, or else the shipped one of that name."""
    names = {path.stem: path for path in sorted(shipped(_SHIPPED[kind]).glob("*.yaml"))}
    if (folder / name).is_file():
        return folder / name
    if name in names:
        return names[name]
    raise UserError(f"{name} is neither a file nor a shipped {kind}. {suggestion(name, names)}")


def read_yaml(path: Path) -> yaml.Node | None:
    try:
        with path.open("rb") as stream:
            return yaml.compose(stream, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def entries(node: yaml.Node | None, path: Path) -> Iterator[tuple[str, yaml.Node, str]]:
    """Each name of a mapping, with its value and its place in the file."""
    if node is None or node.tag == _NULL:
        return
    if not isinstance(node, yaml.MappingNode):
        raise UserError(f"{path}:{node.start_mark.line + 1}: expected lines such as `seed: 1`.")
    for name, value in node.value:
        yield str(name.value), value, f"{path}:{name.start_mark.line + 1}"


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


def _read_recipe(recipe: str, folder: Path, including: tuple[Path, ...]) -> dict[str, Setting]:
    path = find_shipped(recipe, folder, "recipe")
    if path.resolve() in including:
        raise UserError(f"{path} is its own base.")
    settings = read_settings(read_yaml(path), path, also=["base"])
    base = settings.pop("base", None)
    if base is None or base.text is None:
        return settings
    return _merge(_read_recipe(base.text, path.parent, (*including, path.resolve())), settings)


def write_recipe(path: Path, config: Config) -> None:
    """With every setting."""
    with atomic_file(path) as partial:
        partial.write_text(yaml.safe_dump(config.model_dump(), sort_keys=False))


def is_written_recipe(path: Path) -> bool:
    """By `write_recipe` of any release, and so no user's own work."""
    return {key for key, _, _ in entries(read_yaml(path), path)} == set(Config.model_fields)
