"""What a run tells its user: messages, tables and progress. Data is always printed as text, never as markup."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

_PLAIN_INTERVAL = 10.0  # seconds between progress lines in a log file
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_results = Console(markup=False, highlight=False, emoji=False)
_messages = Console(markup=False, highlight=False, emoji=False, stderr=True)


def silence() -> None:
    """For every rank but the first."""
    _results.quiet = _messages.quiet = True


@contextmanager
def muted() -> Iterator[None]:
    before, _messages.quiet = _messages.quiet, True
    try:
        yield
    finally:
        _messages.quiet = before


def printable(text: str) -> str:
    """The text without the characters that would steer a terminal."""
    return _CONTROL.sub(" ", text)


def say(message: str) -> None:
    _messages.print(printable(message), soft_wrap=True)


def warn(message: str) -> None:
    _messages.print(f"Warning: {printable(message)}", style="yellow", soft_wrap=True)


def show(result: str = "") -> None:
    _results.print(printable(result), soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.columns[0].overflow = "fold"  # since names may differ only at their ends
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    _results.print(table)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `advance(note="")`. A terminal gets a bar, and anything else gets plain lines."""
    columns = (
        TextColumn(label),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    bar = Progress(*columns, console=_messages, speed_estimate_period=3600, disable=not _messages.is_terminal)
    task = bar.add_task("", total=total, completed=done)
    first, started = done, time.monotonic()
    printed = advanced = started

    def advance(note: str = "") -> None:
        nonlocal done, printed, advanced
        # Results come in bursts, a batch at a time, so the pace is measured up to the end of the previous burst.
        pace = (advanced - started) / (done - first) if done > first else None
        done, advanced = done + 1, time.monotonic()
        bar.update(task, completed=done, description=note)
        if bar.disable and (advanced - printed >= _PLAIN_INTERVAL or done == total):
            printed = advanced
            left = f"{timedelta(seconds=round(pace * (total - done)))} left" if pace and done < total else ""
            say(", ".join(filter(None, [f"{label} {done}/{total}", left, note])))

    with bar:
        yield advance
