"""The command that hands out the shipped files."""

from pathlib import Path
from typing import Annotated

import typer

from segre_dist import console
from segre_dist.shipped import FOLDERS, copy_out

app = typer.Typer()


@app.command()
def copy(folder: Annotated[Path, typer.Argument(file_okay=False, help="Where they go.")] = Path()) -> None:
    """Copy out the recipes, demo data, DeepSpeed files and SLURM scripts, to edit them. No file is overwritten."""
    copied, kept = copy_out(folder)
    console.show(f"Copied {len(copied)} files into {', '.join(str(folder / name) for name in FOLDERS)}.")
    if kept:
        console.show(f"Kept {len(kept)} that were there already, such as {kept[0]}.")
