"""Line plots as SVG, for the page and as files."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import cycle

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from segre_dist.console import printable

_MOST_MARKERS = 40  # a longer series is a bare line
_MOST_TICKS = 12
_GUIDE = "#555555"


@dataclass(frozen=True)
class Series:
    label: str
    x: Sequence[float] | Sequence[str]  # texts are categories, in the order given
    y: Sequence[float]
    low: Sequence[float] | None = None  # with `high`, each point's interval
    high: Sequence[float] | None = None


@dataclass(frozen=True)
class Plot:
    name: str  # of its file, without a suffix
    caption: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    levels: Mapping[str, float] = field(default_factory=dict)  # horizontal reference lines, by label
    marks: Mapping[str, float] = field(default_factory=dict)  # vertical ones
    diagonal: str | None = None  # the label of a line from (0, 0) to (1, 1)

    @cached_property
    def svg(self) -> str:
        """One <svg> element. The same plot always gives the same text."""
        # Labels stay text, also with a $ in them. The salt keeps the ids of two plots on one page apart.
        style = {"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": self.name, "font.size": 9}
        with matplotlib.style.context(["default", style]):
            figure, stream = Figure(figsize=(5.2, 3.3), layout="constrained"), io.StringIO()
            self._draw(figure.subplots())
            figure.savefig(stream, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        text = stream.getvalue()
        return text[text.index("<svg") :]

    def files(self) -> dict[str, str]:
        return {"svg": self.svg}

    def _draw(self, axes: Axes) -> None:
        drawn: list[tuple[Artist, str]] = []
        # Hollow markers of different shapes show a series also where another lies on top of it.
        for one, marker in zip(self.series, cycle("os^Dv")):
            marker = marker if len(one.x) <= _MOST_MARKERS else ""
            [line] = axes.plot(one.x, one.y, marker=marker, markersize=5, markerfacecolor="none", linewidth=1.3)
            if any(isinstance(x, str) for x in one.x):  # nothing lies between two categories
                line.set(linestyle="", marker=marker or "o")
                axes.tick_params("x", labelrotation=15)
            if one.low is not None and one.high is not None:
                axes.vlines(one.x, one.low, one.high, color=line.get_color(), alpha=0.35, linewidth=4)
            drawn.append((line, one.label))
        dashes = cycle(["--", ":", "-."])
        for draw, guides in ((axes.axhline, self.levels), (axes.axvline, self.marks)):
            drawn += [(draw(at, color=_GUIDE, lw=1, ls=next(dashes)), label) for label, at in guides.items()]
        if self.diagonal:
            drawn.append((axes.plot([0, 1], [0, 1], color=_GUIDE, lw=1, ls=next(dashes))[0], self.diagonal))
        self._scale_x(axes)
        axes.set(xlabel=printable(self.x_label), ylabel=printable(self.y_label))
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        if len(drawn) > 1:
            artists, labels = zip(*drawn, strict=True)
            axes.figure.legend(artists, list(map(printable, labels)), loc="outside upper left", ncols=3, frameon=False)

    def _scale_x(self, axes: Axes) -> None:
        numbers = sorted({x for one in self.series for x in one.x if not isinstance(x, str)})
        if self.log_x:
            axes.set_xscale("log")
            axes.minorticks_off()
            # The default labels are formulas, which are switched off.
            axes.xaxis.set_major_formatter("{x:,g}")
            if len(numbers) <= _MOST_TICKS:
                axes.set_xticks(numbers)
        elif numbers and all(x == int(x) for x in numbers):
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
