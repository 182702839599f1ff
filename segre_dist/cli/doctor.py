"""The command that checks an installation."""

__lazy_modules__ = ["segre_dist.doctor.examine", "segre_dist.model.precision"]

import typer

from segre_dist import console
from segre_dist.doctor.examine import examine
from segre_dist.model.precision import default_device

app = typer.Typer()


@app.command()
def doctor() -> None:
    """Check the installation and this device's kernels, and say what to install or change."""
    from transformers.utils import logging

    logging.disable_progress_bar()
    failed = False
    for finding in examine(default_device()):
        console.show(f"{finding.status:<7}{finding.subject}: {finding.found}")
        if finding.advice:
            console.show(f"{'':<7}{finding.advice}")
        failed |= finding.status == "failed"
    raise typer.Exit(int(failed))
