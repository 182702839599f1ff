"""The commands of a run. Here and in the other commands imports are lazy, since torch takes seconds to load."""

__lazy_modules__ = [
    "segre_dist.data.splits",
    "segre_dist.readers.sources",
    "segre_dist.parallel.zero_settings",
    "segre_dist.config",
    "segre_dist.pipeline.run",
    "segre_dist.recipe",
]

from typing import Annotated, get_args

import typer

from segre_dist import stopping
from segre_dist.cli import cluster, compare, doctor, files, scoring, summarize
from segre_dist.config import Config, Split
from segre_dist.data.splits import open_split
from segre_dist.errors import UserError
from segre_dist.parallel.zero_settings import zero_file
from segre_dist.pipeline.run import Goal, Part
from segre_dist.pipeline.run import run as run_pipeline
from segre_dist.readers.sources import is_hub_name
from segre_dist.recipe import load_config

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(summarize.app)
app.add_typer(scoring.app)
app.add_typer(compare.app)
app.add_typer(cluster.app)
app.add_typer(doctor.app)
app.add_typer(files.app)

Recipe = Annotated[str, typer.Argument(help="A YAML file, or a shipped recipe such as demo, custom or cnndm.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.steps=100.")]


@app.callback()
def _options(local_rank: Annotated[int, typer.Option("--local_rank", hidden=True)] = 0) -> None:
    """Train and run summarizers that draft a summary and then revise it."""
    # The `deepspeed` launcher passes --local_rank. The environment says the same.


def _run_until(goal: "Goal", recipe: str, overrides: list[str] | None, part: tuple[int, int] | None = None) -> None:
    stopping.listen()
    config = load_config(recipe, overrides or ())
    _check_locations(config)
    run_pipeline(config, goal, Part(*part) if part else None)


@app.command()
def run(
    recipe: Recipe,
    overrides: Overrides = None,
    mle_only: Annotated[bool, typer.Option("--mle-only", help="End after the MLE stage.")] = False,
) -> None:
    """Make candidates, train, and score the test set. A finished stage is skipped."""
    _run_until("mle" if mle_only else "test", recipe, overrides)


@app.command()
def candidates(
    recipe: Recipe,
    overrides: Overrides = None,
    part: Annotated[
        tuple[int, int] | None, typer.Option(metavar="I N", help="Write only part I (from 0) of N, for an array job.")
    ] = None,
) -> None:
    """Write candidate summaries for the training data. A rerun goes on where it stopped."""
    if part and not 0 <= part[0] < part[1]:
        raise UserError(f"--part {part[0]} {part[1]}: I must be from 0 to N - 1.")
    _run_until("candidates", recipe, overrides, part)


@app.command()
def train(recipe: Recipe, overrides: Overrides = None) -> None:
    """Train, after making any missing candidates. A rerun resumes from the last checkpoint."""
    _run_until("train", recipe, overrides)


def _check_locations(config: "Config") -> None:
    """Finds a misspelt file or engine before torch is imported."""
    if config.engine:
        zero_file(config.engine)
    for split in get_args(Split):
        if (location := getattr(config.data, split)) and not is_hub_name(location):
            open_split(config.data, split)
