"""The command that puts several systems in one table."""

__lazy_modules__ = [
    "segre_dist.metrics",
    "segre_dist.metrics.inputs",
    "segre_dist.metrics.predictions",
    "segre_dist.readers.columns",
    "segre_dist.report.comparison",
    "segre_dist.report.run",
    "segre_dist.report.tables",
    "segre_dist.sweep.systems",
]

from pathlib import Path
from typing import Annotated

import typer

from segre_dist import console
from segre_dist.config import Combine, RougeConfig, WordSplitter
from segre_dist.errors import UserError, suggestion
from segre_dist.metrics import registry
from segre_dist.metrics.inputs import read_scored
from segre_dist.metrics.predictions import paired
from segre_dist.metrics.settings import Settings
from segre_dist.readers.columns import Columns
from segre_dist.report.comparison import compare as compared
from segre_dist.report.run import rouge_of
from segre_dist.report.tables import joined
from segre_dist.store.atomic import atomic_file
from segre_dist.sweep.systems import systems_in

app = typer.Typer()


@app.command()
def compare(
    systems: Annotated[list[Path], typer.Argument(exists=True, help="Runs, sweeps, or files of predictions.")],
    metrics: Annotated[str, typer.Option(help="As for segre evaluate.")] = "rouge",
    baseline: Annotated[str | None, typer.Option(metavar="NAME", help="A row's name. Default: the first.")] = None,
    references: Annotated[
        list[Path] | None, typer.Option(exists=True, dir_okay=False, help="For files that hold none.")
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="NAME", help="Write NAME.csv, NAME.md and NAME.tex.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace those files.")] = False,
    tokenizer: Annotated[WordSplitter | None, typer.Option(help="ROUGE's words. Default: the first run's.")] = None,
    combine: Annotated[Combine | None, typer.Option(help="Of several references. Default: the first run's.")] = None,
    faithfulness_model: Annotated[str, typer.Option(help="An entailment classifier.")] = Settings.faithfulness_model,
    seed: Annotated[int, typer.Option(min=0, help="Of the intervals and the paired tests.")] = 0,
) -> None:
    """One table of several systems, with paired tests against a baseline. Seeds become a mean and a deviation."""
    names, found = registry.parse_metrics(metrics), systems_in(systems)
    if (baseline := baseline.rstrip("/") if baseline else next(iter(found))) not in found:
        raise UserError(f"No system is named {baseline}. {suggestion(baseline, found)}")
    files = {suffix: Path(f"{output}.{suffix}") for suffix in ("csv", "md", "tex") if output}
    if not force and (taken := [path for path in files.values() if path.exists()]):
        raise UserError(f"{taken[0]} exists. Choose another --output, or give --force.")
    fields, columns = registry.needed_fields(names), Columns(setting="--{}-column NAME")
    read = {
        one: read_scored(one.predictions, references or (), None, fields, columns)
        for own in found.values()
        for one in own
    }
    first = read[found[baseline][0]]
    rows = {name: [paired(first, read[one], one.name) for one in own] for name, own in found.items()}
    run = next((one.run for one in read if one.run), None)
    rouge, model = rouge_of(run) if run else RougeConfig(), (run and run.vocabulary()) or Settings.model
    tokenizer, combine = tokenizer or rouge.tokenizer, combine or rouge.references
    settings = Settings(tokenizer=tokenizer, combine=combine, faithfulness_model=faithfulness_model, model=model)
    table, parts, signatures = compared(rows, baseline, names, settings, seed)
    for suffix, path in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as partial:
            partial.write_bytes(table.files()[suffix].encode())
    for part in parts:
        console.show_table(part.header, ([joined(cell, "*{}") for cell in row] for row in part.rows))
        console.show()
    for line in [table.caption.replace("in bold", "starred"), *signatures]:
        console.show(line)
