"""The command that writes summaries."""

__lazy_modules__ = [
    "segre_dist.readers.columns",
    "segre_dist.readers.inputs",
    "segre_dist.cli.summarizing",
    "segre_dist.recipe",
]

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from segre_dist.cli.summarizing import summarize_inputs
from segre_dist.config import DecodeOptions, Lists, Truncation
from segre_dist.errors import UserError
from segre_dist.readers.columns import Columns
from segre_dist.readers.inputs import STANDARD_INPUT, Inputs
from segre_dist.recipe import checked

app = typer.Typer()


def _with_decoding_flags(command: Callable[..., None]) -> Callable[..., None]:
    """In place of its **options, a flag for each of `DecodeOptions`."""
    *own, _ = inspect.signature(command).parameters.values()
    for name, field in DecodeOptions.model_fields.items():
        kind, *_ = get_args(field.annotation)  # without None, and below without its bounds, which `checked` applies
        kind = kind.__origin__ if get_origin(kind) is Annotated else kind
        annotation = Annotated[kind | None, typer.Option(help=field.description)]  # type: ignore[valid-type]
        own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    vars(command)["__signature__"] = inspect.Signature(own)
    command.__annotations__ = {one.name: one.annotation for one in own}
    return command


@app.command()
@_with_decoding_flags
def summarize(
    model: Annotated[
        str, typer.Argument(help="A trained model, a BART, mBART, PEGASUS or T5, or a LoRA: a folder or a hub name.")
    ],
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[INPUT]...",
            help="Text files, files of rows such as JSON Lines or CSV, or a folder. Default: standard input.",
        ),
    ] = None,
    output: Annotated[Path | None, typer.Option(dir_okay=False, help="Write JSON Lines to this file.")] = None,
    dtype: Annotated[
        Literal["auto", "float32", "bfloat16", "int8"],
        typer.Option(help="auto is bfloat16 where the hardware has it. int8 is for CPUs."),
    ] = "auto",
    truncation: Annotated[
        Truncation | None, typer.Option(help="What to keep of a long document. chunks reads all of it.")
    ] = None,
    max_source_length: Annotated[int | None, typer.Option(min=3, help="Cut documents to so many tokens.")] = None,
    prefix: Annotated[
        str | None, typer.Option(help="Text before each document, or none. Default: the model's.")
    ] = None,
    source_language: Annotated[str | None, typer.Option(metavar="CODE", help="For mBART, such as de_DE.")] = None,
    target_language: Annotated[str | None, typer.Option(metavar="CODE", help="The same for the summaries.")] = None,
    lines: Annotated[bool, typer.Option("--lines", help="Plain text has one document on each line.")] = False,
    document_column: Annotated[str | None, typer.Option(metavar="NAME", help="If it has no usual name.")] = None,
    summary_column: Annotated[str | None, typer.Option(metavar="NAME", help="The same for the references.")] = None,
    id_column: Annotated[str | None, typer.Option(metavar="NAME", help="The same for the ids.")] = None,
    lists: Annotated[Lists | None, typer.Option(help="What a list in the summary's column holds.")] = None,
    **given: Any,
) -> None:
    """Summarize documents. Options mean what they do in transformers, and default to the checkpoint's."""
    options = checked(DecodeOptions, given)
    if not inputs and sys.stdin.isatty():
        raise UserError("Name a file to summarize, or pipe text in. To type it, name - and end with Ctrl-D.")
    columns = Columns(document_column, summary_column, "--{}-column NAME", id_column, lists)
    with Inputs(inputs or [STANDARD_INPUT], columns, lines) as documents:
        reading, languages = (truncation, max_source_length, prefix), (source_language, target_language)
        summarize_inputs(
            model, documents, output, options, dtype, lambda x: x.reading(*reading).in_languages(*languages)
        )
