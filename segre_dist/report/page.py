"""One HTML page that needs no other file, and no script."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from segre_dist import __version__
from segre_dist.report.plots import Plot
from segre_dist.report.tables import Table, cell_parts
from segre_dist.store.atomic import atomic_file

PAGE_FILE = "report.html"
FILES_FOLDER = "report"


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[Table | Plot | str]  # a text is a note


def render_page(title: str, sections: Sequence[Section]) -> str:
    """A section without items is left out."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(cell_parts=cell_parts, kind=lambda item: type(item).__name__)
    template = environment.from_string(files("segre_dist.report").joinpath("page.html").read_text("utf-8"))
    return template.render(title=title, sections=[one for one in sections if one.items], version=__version__)


def write_page(folder: Path, title: str, sections: Sequence[Section]) -> Path:
    """Writes report.html into `folder`, and each table and plot into report/ beside it. Returns the page's path."""
    for section in sections:
        for item in section.items:
            if not isinstance(item, str):
                item.write(folder / FILES_FOLDER)
    with atomic_file(folder / PAGE_FILE) as partial:
        partial.write_bytes(render_page(title, sections).encode())
    return folder / PAGE_FILE
