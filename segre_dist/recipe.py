"""Turns a recipe and KEY=VALUE overrides into a checked `Config`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml
from pydantic import ValidationError

from segre_dist.config import Config, Section
from segre_dist.errors import UserError, suggestion
from segre_dist.files import shipped

S = TypeVar("S", bound=Section)

_KEYS = [key for key, _ in Config.settings()]
_SECTIONS = sorted({key.rpartition(".")[0] for key in _KEYS if "." in key})
_RIVALS = {"steps": "epochs", "epochs": "steps"}


class _Setting(NamedTuple):
    # Values stay text until the config types them. YAML alone would read the folder 007 as 7, and 2e-3 as text.
    text: str | None
    origin: str


def load_config(recipe: str, overrides: Sequence[str] = ()) -> Config:
    settings = _merge(_read_recipe(recipe, Path(), ()), dict(map(_parse_override, overrides)))
    nested: dict[str, Any] = {"data": {}}
    for key, setting in settings.items():
        if setting.text is not None:
            *sections, name = key.split(".")
            section = nested
            for part in sections:
                section = section.setdefault(part, {})
            section[name] = setting.text
    return checked(Config, nested, {key: setting.origin for key, setting in settings.items()})


def checked(section: type[S], values: Mapping[str, Any], origins: Mapping[str, str] | None = None) -> S:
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


def _known(key: str, origin: str) -> str:
    if key in _KEYS:
        return key
    if key in _SECTIONS:
        inside = [known for known in _KEYS if known.startswith(f"{key}.")]
        raise UserError(f"{origin}: {key} is a section, not a setting. Its settings are {', '.join(inside)}.")
    # The right name in the wrong section is the likeliest mistake after a typo.
    namesakes = [known for known in _KEYS if known.split(".")[-1] == key.split(".")[-1]]
    hint = f"Did you mean {' or '.join(namesakes)}?" if namesakes else suggestion(key, [*_KEYS, *_SECTIONS])
    raise UserError(f"{origin}: unknown setting {key}. {hint}")


def _parse_override(override: str) -> tuple[str, _Setting]:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"Expected KEY=VALUE, such as train.steps=100, but got {override!r}.")
    return _known(key, "command line"), _Setting(None if text in ("", "null") else text, "command line")


def _merge(base: dict[str, _Setting], top: dict[str, _Setting]) -> dict[str, _Setting]:
    given = [key.rpartition(".") for key, setting in top.items() if setting.text is not None]
    cleared = {f"{section}.{_RIVALS[name]}" for section, _, name in given if name in _RIVALS}
    return {key: setting for key, setting in base.items() if key not in cleared} | top


def _find(recipe: str, folder: Path) -> Path:
    names = {path.stem: path for path in sorted(shipped("recipes").glob("*.yaml"))}
    if (folder / recipe).is_file():
        return folder / recipe
    if recipe in names:
        return names[recipe]
    raise UserError(f"{recipe} is neither a file nor a shipped recipe. {suggestion(recipe, names)}")


def _read_recipe(recipe: str, folder: Path, including: tuple[Path, ...]) -> dict[str, _Setting]:
    path = _find(recipe, folder)
    if path.resolve() in including:
        raise UserError(f"{path} is its own base.")
    try:
        with path.open("rb") as stream:
            root = yaml.compose(stream, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise UserError(f"{path}:{root.start_mark.line + 1}: a recipe holds lines such as `seed: 1`.")
    settings: dict[str, _Setting] = {}
    for key, setting in _flatten(root, "", path) if root else ():
        if key in settings:
            raise UserError(f"{setting.origin}: {key} is already set at {settings[key].origin}.")
        settings[key] = setting
    base = settings.pop("base", None)
    if base is None or base.text is None:
        return settings
    return _merge(_read_recipe(base.text, path.parent, (*including, path.resolve())), settings)


def _flatten(mapping: yaml.MappingNode, prefix: str, path: Path) -> Iterator[tuple[str, _Setting]]:
    for name, node in mapping.value:
        key, origin = f"{prefix}{name.value}", f"{path}:{name.start_mark.line + 1}"
        empty = node.tag == "tag:yaml.org,2002:null"
        if key in _SECTIONS and (empty or isinstance(node, yaml.MappingNode)):
            yield from () if empty else _flatten(node, f"{key}.", path)
            continue
        if key != "base":
            _known(key, origin)
        if not isinstance(node, yaml.ScalarNode):
            raise UserError(f"{origin}: {key} takes a single value.")
        yield key, _Setting(None if empty else node.value.replace("$RECIPE_DIR", str(path.parent)), origin)
