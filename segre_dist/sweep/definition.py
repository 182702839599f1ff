"""Turns a sweep's YAML file and KEY=VALUE overrides into its points."""

from collections.abc import Iterable, Sequence
from itertools import product
from math import prod
from pathlib import Path

import yaml

from segre_dist import recipe
from segre_dist.errors import UserError, suggestion
from segre_dist.recipe import Setting
from segre_dist.shipped import shipped
from segre_dist.store.run_folder import SweepFolder
from segre_dist.sweep.folder import read_sweep, shared_folders
from segre_dist.sweep.grid import Point, Sweep, label_of, point_folder
from segre_dist.sweep.sharing import shared_names

_FIELDS = ("title", "base", "settings", "grid", "points", "marks", "by_revision")
_MOST_POINTS = 1000  # SLURM's default limit for an array
# A point shows what training gave, and the untrained model has a line of its own.
_FOR_SWEEPS = {"validation.step_0_competes": Setting("false", "sweep")}


def is_sweep(name: str) -> bool:
    """And not a recipe."""
    path = Path(name)
    if path.is_file():
        return any(key in ("grid", "points") for key, _, _ in recipe.entries(recipe.read_yaml(path), path))
    return SweepFolder(path).settings.path.is_file() or (shipped("recipes/sweeps") / f"{name}.yaml").is_file()


def load_sweep(name: str, overrides: Sequence[str] = ()) -> Sweep:
    """`name` may also be a sweep's folder, which holds the points as they were when it was last started."""
    if SweepFolder(Path(name)).settings.path.is_file():
        if overrides:
            raise UserError(f"{name} is a sweep's folder, whose settings are fixed. Name its YAML file to change them.")
        return read_sweep(Path(name))
    file = _File(recipe.find_shipped(name, Path(), "sweep"))
    base, base_folder, grid = file.text("base"), file.path.parent, file.grid()
    given: dict[str, Setting] = {}
    for override in overrides:
        key, _, text = override.partition("=")
        if key == "base":
            base, base_folder = text, Path()
        elif key in grid or (key == "seed" and "," in text):
            grid[key] = [recipe.parse_override(f"{key}={value}")[1] for value in text.strip("[]").split(",")]
        else:
            given.update([recipe.parse_override(override)])
    if not base:
        raise UserError(f"{file.path} needs the recipe that its points start from, such as `base: cnndm`.")
    variants = file.variants()
    if not (grid or variants):
        raise UserError(f"{file.path} needs a `grid` of values or named `points`.")
    if (count := prod(map(len, grid.values())) * max(len(variants), 1)) > _MOST_POINTS:
        raise UserError(f"{file.path} has {count:,} points, and a sweep may have {_MOST_POINTS:,}.")

    layers = [_FOR_SWEEPS, recipe.read_settings(file.node("settings"), file.path), given]
    points: dict[Path, Point] = {}
    for (variant, own), settings in product((variants or {"": {}}).items(), product(*grid.values())):
        chosen = dict(zip(grid, settings, strict=True))
        values = {key: (setting.text or "null").strip() for key, setting in chosen.items()}
        config = recipe.layered_config(base, base_folder, [*layers, own, chosen])
        if not points:
            is_named = any("output_dir" in layer for layer in layers)
            folder = (config.folder if is_named else Path(f"{config.folder}-{file.path.stem}")).absolute()
            existing = shared_folders(folder)
        if (place := point_folder(folder, variant, values)) in points:
            raise UserError(f"{file.path} has the point {label_of(variant, values)} twice.")
        shared = {kind: existing.get(name, name) for kind, name in shared_names(config).items()}
        points[place] = Point(variant, values, config.changed(output_dir=str(place)), shared)
    by_revision = file.text("by_revision").lower() in ("true", "yes", "on")
    return Sweep(
        file.text("title") or file.path.stem, SweepFolder(folder), list(points.values()), file.marks(), by_revision
    )


class _File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._fields = self._unique(recipe.entries(recipe.read_yaml(path), path))
        for name, (_, origin) in self._fields.items():
            if name not in _FIELDS:
                hint = "Recipe settings go under `settings`."
                raise UserError(f"{origin}: a sweep has no field {name}. {suggestion(name, _FIELDS)} {hint}")

    @staticmethod
    def _unique(entries: Iterable[tuple[str, yaml.Node, str]]) -> dict[str, tuple[yaml.Node, str]]:
        found: dict[str, tuple[yaml.Node, str]] = {}
        for name, node, origin in entries:
            if name in found:
                raise UserError(f"{origin}: {name} is already set at {found[name][1]}.")
            found[name] = node, origin
        return found

    def node(self, name: str) -> yaml.Node | None:
        return self._fields[name][0] if name in self._fields else None

    def text(self, name: str) -> str:
        return (recipe.setting_of(name, *self._fields[name], self.path).text or "") if name in self._fields else ""

    def grid(self) -> dict[str, list[Setting]]:
        grid = {}
        for key, (node, origin) in self._unique(recipe.flat_entries(self.node("grid"), self.path)).items():
            recipe.known_key(key, origin)
            if not (isinstance(node, yaml.SequenceNode) and node.value):
                raise UserError(f"{origin}: in a grid, {key} takes a list, such as [1, 2].")
            grid[key] = [recipe.setting_of(key, value, origin, self.path) for value in node.value]
        return grid

    def variants(self) -> dict[str, dict[str, Setting]]:
        named = self._unique(recipe.entries(self.node("points"), self.path))
        return {name: recipe.read_settings(node, self.path) for name, (node, _) in named.items()}

    def marks(self) -> dict[str, float]:
        marks = {}
        for label, node, origin in recipe.entries(self.node("marks"), self.path):
            try:
                marks[label] = float(node.value)
            except (TypeError, ValueError):
                raise UserError(f"{origin}: the mark {label} must be a number.") from None
        return marks
