"""One row of the benchmark's table."""

from typing import NamedTuple

HEADER = ["seconds a document", "peer", "ours", "ratio", "floor"]


class Line(NamedTuple):
    work: str
    ours: float
    peer: float | None = None
    floor: float | None = None
    note: str = ""

    def cells(self) -> list[str]:
        peer, ours, floor = ("" if x is None else f"{x:.2f}" for x in (self.peer, self.ours, self.floor))
        return [self.work, peer, ours, f"{self.peer / self.ours:.2f}x" if self.peer else "", floor]
