"""Tables as CSV, Markdown and LaTeX. A text cell stays text in each of them."""

import csv
import html
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from segre_dist.console import printable

_FORMULA_STARTS = ("=", "+", "-", "@")
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]|~$]")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After the \\ that ends a row, LaTeX would take a bare [ or * for an option.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "λ": r"$\lambda$",
    }
)
_BOLD = "**{}**"
_CSV_ENDS = {1: [""], 2: ["", " sd"], 3: ["", " low", " high"]}
_LONGEST_UNWRAPPED = 60  # characters in a LaTeX cell


@dataclass(frozen=True)
class Number:
    value: float
    low: float | None = None  # with `high`, its interval
    high: float | None = None
    digits: int = 2
    deviation: float | None = None  # over seeds, in place of an interval
    is_best: bool = False

    @property
    def parts(self) -> list[str]:
        """The value, and then the ends of its interval, or its deviation."""
        return [f"{x:z.{self.digits}f}" for x in (self.value, self.low, self.high, self.deviation) if x is not None]


Cell = str | int | float | Number | None  # None is an empty cell


@dataclass(frozen=True)
class Table:
    name: str  # of its files, without a suffix
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    @property
    def columns(self) -> list[list[Cell]]:
        return [list(cells) for _, *cells in zip(self.header, *self.rows, strict=True)]

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds no text."""
        return [not any(isinstance(cell, str) for cell in column) for column in self.columns]

    def csv(self) -> str:
        """The ends of intervals get columns of their own, so that a spreadsheet can compute with them."""
        widths = [max((len(cell_parts(cell)) for cell in column), default=1) for column in self.columns]
        header = [name + end for name, width in zip(self.header, widths, strict=True) for end in _CSV_ENDS[width]]
        stream = io.StringIO()
        writer = csv.writer(stream)
        writer.writerow(map(_no_formula, header))
        for row in self.rows:
            filled = ([_no_formula(cell)] if isinstance(cell, str) else cell_parts(cell) for cell in row)
            writer.writerow(
                part for parts, width in zip(filled, widths, strict=True) for part in [*parts, "", ""][:width]
            )
        return stream.getvalue()

    def markdown(self) -> str:
        def line(row: Sequence[Cell]) -> str:
            return (
                f"| {' | '.join(_markdown(cell) if isinstance(cell, str) else joined(cell, _BOLD) for cell in row)} |"
            )

        rule = "|" + "".join("---:|" if numeric else "---|" for numeric in self.numeric)
        return "\n".join([_markdown(self.caption), "", line(self.header), rule, *map(line, self.rows), ""])

    def latex(self) -> str:
        def line(row: Sequence[Cell]) -> str:
            return " & ".join(map(_latex, row)) + r" \\"

        def alignment(column: Sequence[Cell], numeric: bool) -> str:
            wraps = any(len(joined(cell)) > _LONGEST_UNWRAPPED for cell in column)
            return "r" if numeric else r"p{0.6\linewidth}" if wraps else "l"

        return "\n".join(
            [
                r"% Needs \usepackage{booktabs,graphicx}.",
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{_latex(self.caption)}}}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # shrinks a wide table
                rf"\begin{{tabular}}{{{''.join(map(alignment, self.columns, self.numeric))}}}",
                r"\toprule",
                line(self.header),
                r"\midrule",
                *map(line, self.rows),
                r"\bottomrule",
                r"\end{tabular}}",
                r"\end{table}",
                "",
            ]
        )

    def files(self) -> dict[str, str]:
        """By suffix. Excel reads a CSV file as UTF-8 only after a byte order mark."""
        return {"csv": "\ufeff" + self.csv(), "md": self.markdown(), "tex": self.latex()}


def cell_parts(cell: Cell) -> list[str]:
    """Its text on one line, and then the ends of its interval if it has one."""
    if isinstance(cell, Number):
        return cell.parts
    if isinstance(cell, str):
        return [" ".join(printable(cell).split())]
    return ["" if cell is None else f"{cell:g}" if isinstance(cell, float) else str(cell)]


def joined(cell: Cell, best: str = "{}") -> str:
    value, *ends = cell_parts(cell)
    value = best.format(value) if isinstance(cell, Number) and cell.is_best else value
    return f"{value} \u00b1 {ends[0]}" if len(ends) == 1 else f"{value} [{', '.join(ends)}]" if ends else value


def _no_formula(text: str) -> str:
    text = joined(text)
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", html.escape(joined(text), quote=False))


def _latex(cell: Cell) -> str:
    if isinstance(cell, str):
        return joined(cell).translate(_LATEX)
    value, *ends = (part.replace("-", "$-$", part.startswith("-")) for part in cell_parts(cell))
    value = rf"\textbf{{{value}}}" if isinstance(cell, Number) and cell.is_best else value
    if len(ends) == 1:
        return rf"{value} {{\scriptsize $\pm$ {ends[0]}}}"
    return rf"{value} {{\scriptsize [{', '.join(ends)}]}}" if ends else value
