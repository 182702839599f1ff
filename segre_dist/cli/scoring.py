"""The commands that judge finished text."""

__lazy_modules__ = [
    "segre_dist.readers.columns",
    "segre_dist.readers.lines",
    "segre_dist.metrics",
    "segre_dist.metrics.output",
    "segre_dist.metrics.inputs",
    "segre_dist.report.run",
    "segre_dist.store.run_folder",
    "segre_dist.sweep.report",
]

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from segre_dist import console
from segre_dist.config import Combine, Lists, WordSplitter
from segre_dist.errors import UserError
from segre_dist.metrics import registry, scores
from segre_dist.metrics.inputs import read_beside, read_scored
from segre_dist.metrics.output import as_json as json_of
from segre_dist.metrics.output import show, warn_of_wordless, write_documents
from segre_dist.metrics.settings import Settings
from segre_dist.readers.columns import Columns
from segre_dist.readers.lines import rereadable
from segre_dist.report.run import write_run_report
from segre_dist.store.run_folder import RunFolder, SweepFolder
from segre_dist.sweep.report import write_sweep_report

app = typer.Typer()


def _input(help: str) -> Any:
    return typer.Option(exists=True, dir_okay=False, metavar="<file>", help=help)


@app.command()
def evaluate(
    predictions: Annotated[
        Path,
        typer.Argument(
            exists=True,
            dir_okay=False,
            help='Rows with a "prediction" and a "reference", in any format, or plain text with --references.',
        ),
    ],
    metrics: Annotated[
        str,
        typer.Option(
            help="Such as rouge,ece. Also rougeL, chrf, bertscore, bartscore, faithfulness, levenshtein, novelty, "
            "repetition, all, or your own module:function."
        ),
    ] = "rouge",
    references: Annotated[
        list[Path] | None, _input("A data file, or plain text with a reference on each line, which may be repeated.")
    ] = None,
    documents: Annotated[Path | None, _input("Plain text with a document on each line, for novelty.")] = None,
    baseline: Annotated[list[Path] | None, _input("Another system's output, for a paired test.")] = None,
    summary_column: Annotated[str | None, typer.Option(metavar="NAME", help="If it has no usual name.")] = None,
    lists: Annotated[Lists | None, typer.Option(help="What a list in that column holds.")] = None,
    combine: Annotated[Combine, typer.Option(help="How ROUGE takes several references.")] = "pooled",
    output: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write each document's scores to this file.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Of the intervals and the paired test.")] = 0,
    split: Annotated[
        bool, typer.Option(help="Split raw text into sentences and tokens before ROUGE, as papers do.")
    ] = True,
    tokenizer: Annotated[
        WordSplitter | None,
        typer.Option(help="ROUGE's words. By default ptb, or unicode for references in another language."),
    ] = None,
    join_lines: Annotated[
        bool, typer.Option("--join-lines", help="Give BERTScore and BARTScore a space for each line break.")
    ] = False,
    bertscore_model: Annotated[str, typer.Option(help="A BERT, RoBERTa or XLM-R.")] = Settings.bertscore_model,
    bertscore_layer: Annotated[int | None, typer.Option(help="By default, the usual one for that model.")] = None,
    rescale: Annotated[bool, typer.Option("--rescale", help="Rescale BERTScore with its baseline.")] = False,
    bartscore_model: Annotated[str, typer.Option(help="A BART.")] = Settings.bartscore_model,
    faithfulness_model: Annotated[str, typer.Option(help="An entailment classifier.")] = Settings.faithfulness_model,
    model: Annotated[
        str | None, typer.Option(help="For ece: the model that wrote the predictions, if it has its own vocabulary.")
    ] = None,
) -> None:
    """Score predictions, with an interval for each number and a row for each revision."""
    names = registry.parse_metrics(metrics)
    inputs = [path for path in (predictions, *(references or ()), documents, *(baseline or ())) if path]
    if output and output.exists() and any(map(output.samefile, inputs)):
        raise UserError(f"--output {output} would overwrite an input.")
    if baseline and len(baseline) > 1:
        raise UserError("There is one --baseline. For a table of several systems, use segre compare.")
    fields, columns = registry.needed_fields(names), Columns(None, summary_column, "--{}-column NAME", None, lists)
    with ExitStack() as stack:
        file = {path: rereadable(path, stack) for path in dict.fromkeys(inputs)}
        wanted = [file[path] for path in references or ()]
        rows = read_scored(file[predictions], wanted, file[documents] if documents else None, fields, columns)
        others = read_beside(file[baseline[0]], rows, fields) if baseline else None
    settings = Settings(
        split=split,
        tokenizer=tokenizer,
        combine=combine,
        join_lines=join_lines,
        bertscore_model=bertscore_model,
        bertscore_layer=bertscore_layer,
        rescale=rescale,
        bartscore_model=bartscore_model,
        faithfulness_model=faithfulness_model,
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
        str | None,
        typer.Option(help="For a run, what is slow: bertscore, bartscore, faithfulness, and ece on every document."),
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
