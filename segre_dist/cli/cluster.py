"""The commands for many jobs, and for nodes without a network."""

__lazy_modules__ = [
    "segre_dist.pipeline.downloads",
    "segre_dist.recipe",
    "segre_dist.sweep.definition",
    "segre_dist.sweep.listing",
    "segre_dist.sweep.local",
    "segre_dist.sweep.point",
    "segre_dist.sweep.submit",
]

from typing import Annotated

import typer

from segre_dist import stopping
from segre_dist.errors import UserError
from segre_dist.pipeline.downloads import fetch as fetch_all
from segre_dist.recipe import load_config
from segre_dist.sweep.definition import is_sweep, load_sweep
from segre_dist.sweep.listing import list_points
from segre_dist.sweep.local import conclude_sweep, run_points
from segre_dist.sweep.point import run_point
from segre_dist.sweep.submit import submit_sweep

app = typer.Typer()

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings; for a sweep also base=RECIPE, or a grid key's values."),
]


@app.command()
def sweep(
    sweep: Annotated[str, typer.Argument(help="A YAML file, a shipped sweep such as lambda, or a sweep's folder.")],
    overrides: Overrides = None,
    list_: Annotated[bool, typer.Option("--list", help="Print a line for each point, with the disk it needs.")] = False,
    index: Annotated[int | None, typer.Option(metavar="I", help="Run only point I, from 0.")] = None,
    submit: Annotated[bool, typer.Option("--submit", help="Submit the missing points as SLURM arrays.")] = False,
    conclude: Annotated[
        bool, typer.Option("--conclude", help="Count the points without a result as failed, and write the report.")
    ] = False,
) -> None:
    """Run a grid of settings, one point after another. A rerun does only what is missing."""
    if list_ + (index is not None) + submit + conclude > 1:
        raise UserError("Choose one of --list, --index, --submit and --conclude.")
    if not (list_ or submit or conclude):
        stopping.listen()
    grid = load_sweep(sweep, overrides or ())
    if index is not None:
        if not 0 <= index < len(grid.points):
            raise UserError(f"--index {index}: this sweep has the points 0 to {len(grid.points) - 1}.")
        run_point(grid, grid.points[index])
    elif list_:
        list_points(grid)
    elif submit:
        submit_sweep(grid)
    else:
        if not conclude:
            run_points(grid)
        conclude_sweep(grid)


@app.command()
def fetch(
    recipe: Annotated[str, typer.Argument(help="A recipe or a sweep: a YAML file or a shipped name.")],
    overrides: Overrides = None,
) -> None:
    """Download every model and data set that a job will need. Run it where there is a network."""
    if is_sweep(recipe):
        configs = [point.config for point in load_sweep(recipe, overrides or ()).points]
    else:
        configs = [load_config(recipe, overrides or ())]
    fetch_all(configs)
