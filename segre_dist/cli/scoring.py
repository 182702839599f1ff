"""The commands that judge finished text."""

__lazy_modules__ = [
    "segre_dist.readers.lines",
    "segre_dist.metrics",
    "segre_dist.metrics.output",
    "segre_dist.metrics.predictions",
    "segre_dist.report.run",
    "segre_dist.store.run_folder",
    "segre_dist.sweep.report",
]

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from segre_dist import console
from segre_dist.errors import UserError
from segre_dist.metrics import registry, scores, text_files
from segre_dist.metrics.output import as_json as json_of
from segre_dist.metrics.output import show, warn_of_wordless, write_documents
from segre_dist.metrics.predictions import paired, read_predictions
from segre_dist.metrics.settings import Settings
from segre_dist.readers.lines import File
from segre_dist.report.run import write_run_report
from segre_dist.store.run_folder import RunFolder, SweepFolder
from segre_dist.sweep.report import write_sweep_report

app = typer.Typer()

_JSON_SUFFIXES = (".jsonl", ".json")


def _input(help: str) -> Any:
    return typer.Option(exists=True, dir_okay=False, metavar="<file>", help=help)


@app.command()
def evaluate(
    predictions: Annotated[
        Path,
        typer.Argument(
            exists=True,
            dir_okay=False,
            help='JSON Lines with a "prediction" and a "reference" in each row, or plain text with --references.',
        ),
    ],
    metrics: Annotated[
        str,
        typer.Option(
            help="Such as rouge,ece. Also bertscore, bartscore, levenshtein, novelty, repetition, length, all."
        ),
    ] = "rouge",
    references: Annotated[
        list[Path] | None, _input("Plain text with a reference on each line. May be repeated.")
    ] = None,
    documents: Annotated[Path | None, _input("Plain text with a document on each line, for novelty.")] = None,
    baseline: Annotated[
        Path | None, _input("Another system's output, for a paired test: .jsonl or plain text.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write each document's scores to this file.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Of the intervals and the paired test.")] = 0,
    split: Annotated[
        bool, typer.Option(help="Split raw text into sentences and tokens before ROUGE, as papers do.")
    ] = True,
    tokenizer: Annotated[
        Literal["ptb", "ascii", "unicode"] | None,
        typer.Option(help="ROUGE's words. By default ptb, or unicode for references in another script."),
    ] = None,
    join_lines: Annotated[
        bool, typer.Option("--join-lines", help="Give BERTScore and BARTScore a space for each line break.")
    ] = False,
    bertscore_model: Annotated[str, typer.Option(help="A BERT, RoBERTa or XLM-R.")] = Settings.bertscore_model,
    bertscore_layer: Annotated[int | None, typer.Option(help="By default, the usual one for that model.")] = None,
    rescale: Annotated[bool, typer.Option("--rescale", help="Rescale BERTScore with its baseline.")] = False,
    bartscore_model: Annotated[str, typer.Option(help="A BART.")] = Settings.bartscore_model,
    model: Annotated[
        str | None, typer.Option(help="For ece: the model that wrote the predictions, if it has its own vocabulary.")
    ] = None,
) -> None:
    """Score predictions, with an interval for each number and a row for each revision."""
    names = registry.parse_metrics(metrics)
    inputs = [path for path in (predictions, *(references or ()), documents, baseline) if path]
    if output and output.exists() and any(map(output.samefile, inputs)):
        raise UserError(f"--output {output} would overwrite an input.")
    if documents and not references:
        raise UserError("--documents goes with --references. In JSON Lines, each row holds its own document.")
    fields = registry.needed_fields(names)
    if references:
        rows = text_files.read_text_files(predictions, references, documents)
    else:
        try:
            rows = list(read_predictions(predictions, fields))
        except UserError as error:
            if File.at(predictions).suffix in _JSON_SUFFIXES:
                raise
            raise UserError(f"{error} For plain text, give --references.") from None
    others = None
    if baseline and File.at(baseline).suffix in _JSON_SUFFIXES:
        others = paired(rows, list(read_predictions(baseline, fields - {"document"})))
    elif baseline:
        others = text_files.read_text_baseline(baseline, rows)

    settings = Settings(
        split=split,
        tokenizer=tokenizer,
        join_lines=join_lines,
        bertscore_model=bertscore_model,
        bertscore_layer=bertscore_layer,
        rescale=rescale,
        bartscore_model=bartscore_model,
        model=model or RunFolder(predictions.parent).vocabulary() or Settings.model,
    )
    found = scores.score(rows, names, settings, others)
    if output:  # first, since a closed pipe ends the command
        write_documents(found, output)
    warn_of_wordless(scores.means(found))
    if as_json:
        print(json.dumps(json_of(found, seed)))
    else:
        show(found, seed)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="The folder of a run or a sweep.")],
    metrics: Annotated[
        str | None, typer.Option(help="For a run, what is slow: bertscore, bartscore, and ece on every document.")
    ] = None,
) -> None:
    """Write report.html, one page of tables, plots and cases, and each table as CSV, Markdown and LaTeX."""
    if SweepFolder(folder).settings.path.is_file():
        if metrics is not None:
            raise UserError(f"--metrics is for one run, such as a folder in {SweepFolder(folder).points}.")
        page = write_sweep_report(folder)
    else:
        page = write_run_report(folder, () if metrics is None else registry.parse_metrics(metrics))
    console.show(f"Report: {page}")
