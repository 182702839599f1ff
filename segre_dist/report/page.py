"""One HTML page that needs no other file, and no script."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from segre_dist import __version__
from segre_dist.metrics.output import document_rows
from segre_dist.metrics.scores import Scores
from segre_dist.report.plots import Plot
from segre_dist.report.tables import Table, cell_parts
from segre_dist.store.atomic import atomic_file
from segre_dist.store.run_folder import RunFolder, refuse_existing


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[Table | Plot | str]  # a text is a note


def render_page(title: str, sections: Sequence[Section]) -> str:
    """A section without items is left out."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(cell_parts=cell_parts, kind=lambda item: type(item).__name__)
    template = environment.from_string(resources.files("segre_dist.report").joinpath("page.html").read_text("utf-8"))
    return template.render(title=title, sections=[one for one in sections if one.items], version=__version__)


def write_page(folder: RunFolder, title: str, sections: Sequence[Section], scores: Scores | None = None) -> Path:
    """Writes the page, and each table and plot as files beside it. Those of an earlier page go."""
    folder.check_own_page()
    items = [item for section in sections for item in section.items if not isinstance(item, str)]
    files = {f"{item.name}.{suffix}": text for item in items for suffix, text in item.files().items()}
    if scores:
        files[folder.documents.name] = "".join(json.dumps(row) + "\n" for row in document_rows(scores))
    earlier = folder.own_report_files()
    refuse_existing(*(folder.report / name for name in files.keys() - earlier))
    folder.report_files.write({"files": sorted({*earlier, *files})})
    for path, text in {
        **{folder.report / name: x for name, x in files.items()},
        folder.page: render_page(title, sections),
    }.items():
        with atomic_file(path) as partial:
            partial.write_bytes(text.encode())
    for name in earlier - files.keys():
        (folder.report / name).unlink(missing_ok=True)
    folder.report_files.write({"files": sorted(files)})
    return folder.page
