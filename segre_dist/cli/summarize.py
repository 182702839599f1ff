"""The command that writes summaries."""

__lazy_modules__ = [
    "segre_dist.config",
    "segre_dist.readers.columns",
    "segre_dist.readers.inputs",
    "segre_dist.cli.summarizing",
    "segre_dist.recipe",
]

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from segre_dist.cli.summarizing import summarize_inputs
from segre_dist.config import DecodeOptions
from segre_dist.errors import UserError
from segre_dist.readers.columns import Columns
from segre_dist.readers.inputs import STANDARD_INPUT, Inputs
from segre_dist.recipe import checked

app = typer.Typer()


@app.command()
def summarize(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="A trained model or a BART or PEGASUS: a folder or a hub name.")],
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[INPUT]...",
            help="Text files, files of rows such as JSON Lines or CSV, or a folder. Default: standard input.",
        ),
    ] = None,
    output: Annotated[Path | None, typer.Option(dir_okay=False, help="Write JSON Lines to this file.")] = None,
    beams: Annotated[int | None, typer.Option(help="Beam width.")] = None,
    revisions: Annotated[int | None, typer.Option(help="Most revisions of each draft.")] = None,
    dtype: Annotated[
        Literal["auto", "float32", "bfloat16", "int8"],
        typer.Option(help="auto is bfloat16 where the hardware has it. int8 is for CPUs."),
    ] = "auto",
    min_length: Annotated[int | None, typer.Option(help="Fewest tokens in a summary.")] = None,
    max_length: Annotated[int | None, typer.Option(help="Most tokens in a summary.")] = None,
    length_penalty: Annotated[float | None, typer.Option(help="Higher values favour longer summaries.")] = None,
    no_repeat_ngram: Annotated[int | None, typer.Option(help="No n-gram of this size may repeat; 0 is off.")] = None,
    mbr: Annotated[
        Literal["off", "versions", "beams", "diverse"] | None,
        typer.Option(help="Keep the text that agrees most with these others."),
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="Documents in one search. Lower it to save memory.")] = None,
    truncation: Annotated[
        Literal["head", "head_tail"] | None, typer.Option(help="What to keep of a long document.")
    ] = None,
    lines: Annotated[bool, typer.Option("--lines", help="Plain text has one document on each line.")] = False,
    document_column: Annotated[str | None, typer.Option(metavar="NAME", help="If it has no usual name.")] = None,
    summary_column: Annotated[str | None, typer.Option(metavar="NAME", help="The same for the references.")] = None,
) -> None:
    """Summarize documents. Options mean what they do in transformers, and default to the checkpoint's."""
    options = checked(DecodeOptions, {name: context.params[name] for name in DecodeOptions.model_fields})
    if not inputs and sys.stdin.isatty():
        raise UserError("Name a file to summarize, or pipe text in. To type it, name - and end with Ctrl-D.")
    columns = Columns(document_column, summary_column, "--{}-column NAME")
    with Inputs(inputs or [STANDARD_INPUT], columns, lines) as documents:
        summarize_inputs(model, documents, output, options, dtype, truncation)
