"""Tables, plots and the page. Each format is read back by a parser that knows nothing of the writer."""

import csv
import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from segre_dist.report.page import Section, write_page
from segre_dist.report.plots import Plot, Series
from segre_dist.report.tables import Number, Table
from segre_dist.store.run_folder import RunFolder

AWKWARD = ["<script>alert(1)</script>", "=SUM(A1)", "50% & $x_1$ #2", r"a|b \| *c* [d](e) `f` &amp;", '-£5, "net"']
TABLE = Table("t", "R&D <b>", ["=text", "score"], [[text, Number(-1.5, -2, 0.25)] for text in AWKWARD])


class Parsed(HTMLParser):
    """The tags of a page, and the text of each of its cells."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.cells, self.inside = set(), [], False
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "td":
            self.cells.append("")
            self.inside = True

    def handle_endtag(self, tag):
        self.inside &= tag != "td"

    def handle_data(self, data):
        if self.inside:
            self.cells[-1] += data


def test_csv_keeps_text_from_being_a_formula_and_numbers_as_numbers():
    header, *rows = csv.reader(io.StringIO(TABLE.csv()))
    assert header == ["'=text", "score", "score low", "score high"]
    assert [row[0] for row in rows] == [AWKWARD[0], "'=SUM(A1)", *AWKWARD[2:4], "'" + AWKWARD[4]]
    assert rows[0][1:] == ["-1.50", "-2.00", "0.25"]
    mixed = Table("t", "", ["a", "b"], [[Number(1, 0, 2, digits=0), None], ["\t@x\ny", 1e-5]])
    assert mixed.csv().splitlines() == ["a,a low,a high,b", "1,0,2,", "'@x y,,,1e-05"]


def test_markdown_renders_to_the_same_text():
    page = Parsed(MarkdownIt().enable("table").render(TABLE.markdown()))
    assert page.cells[::2] == AWKWARD and page.cells[1] == "-1.50 [-2.00, 0.25]"
    assert page.tags == {"p", "table", "thead", "tbody", "tr", "th", "td"}


def test_latex_escapes_every_special_character():
    lines = Table("t", "R&D", ["a", "b"], [[r"[1] 50% & $x_1$ #{} \ ~^<>|", Number(-1, -2, 0)]]).latex().splitlines()
    assert r"\caption{R\&D}" in lines and r"\begin{tabular}{lr}" in lines
    assert (
        r"{[}1{]} 50\% \& \$x\_1\$ \#\{\} \textbackslash{} \textasciitilde{}\textasciicircum{}\textless{}"
        r"\textgreater{}\textbar{} & $-$1.00 {\scriptsize [$-$2.00, 0.00]} \\"
    ) in lines


def test_a_row_of_another_length_is_refused():
    with pytest.raises(ValueError, match="shorter"):
        Table("t", "", ["a", "b"], [["x"]]).csv()


def test_a_page_holds_its_tables_and_plots_with_text_as_text(tmp_path):
    series = [Series(text, [0.1, 10, 10000], [1, 2, 3], [0, 1, 2], [2, 3, 4]) for text in AWKWARD[:3]]
    plot = Plot("p", "<i>", "x", "y", series, log_x=True, levels={"start": 2.5}, marks={"paper": 20})
    path = write_page(RunFolder(tmp_path), "<u>", [Section("<s>", [TABLE, plot, "<em>"]), Section("Unused", [])])
    page = Parsed(path.read_text())
    assert page.cells[::2] == AWKWARD and "svg" in page.tags and "Unused" not in path.read_text()
    assert not page.tags & {"script", "b", "i", "u", "s", "em", "link", "img"}
    assert {file.name for file in (tmp_path / "report").iterdir()} == {"t.csv", "t.md", "t.tex", "p.svg", "files.json"}
    labels = {node.text for node in ElementTree.parse(tmp_path / "report" / "p.svg").iterfind(".//{*}text")}
    assert {*AWKWARD[:3], "start", "paper", "0.1", "10", "10,000"} <= labels
