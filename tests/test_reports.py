"""Tables and the HTML report. Users' text stays text in all of them."""

import base64
import csv
import io
import re
from html.parser import HTMLParser
from pathlib import Path

from PIL import Image

from fsscli.cli.console import print_table
from fsscli.experiments.report import plots
from fsscli.formats.tables import Table

NAME = "=<b>a|b</b> [red]\\x & 5% $_{$\x1b[2J"
TABLE = Table("Title", ["name", "score"], [[NAME, -1.25], ["plain", None]], [NAME])


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def squeezed(text):
    return re.sub(" +", " ", text)


def test_names_that_look_like_numbers_are_not_reformatted():
    table = Table("Title", ["1e3", "score"], [["007", 2.0], ["1e-4", 3], ["0.50", None]])
    assert squeezed(table.markdown()).splitlines()[4:] == ["| 007 | 2.0 |", "| 1e-4 | 3 |", "| 0.50 | |"]
    assert "\\begin{tabular}{lr}\n\\toprule\n 1e3 & score \\\\\n\\midrule\n 007 & 2.0 \\\\" in squeezed(table.latex())
    assert r"\begin{tabular}{rr}" in Table("Empty", ["a", "b"], []).latex()


def test_names_stay_text(capsys):
    assert list(csv.reader(io.StringIO(TABLE.csv())))[1] == [f"'{NAME}", "-1.25"]
    assert r"| =\<b\>a\|b\</b\> \[red\]\\x \& 5% \$\_{\$ \[2J | -1.2 |" in squeezed(TABLE.markdown())
    assert r"{[}red{]}\textbackslash{}x \& 5\% \$\_\{\$ {[}2J & -1.2 \\" in squeezed(TABLE.latex())
    assert "b" not in [tag for tag, _ in Elements(TABLE.html()).tags]
    print_table(TABLE)
    assert capsys.readouterr().out.count(NAME.replace("\x1b", " ")) == 2
    assert plots.png(plots.bars([NAME[:-4]], {"$_{$": [1.0], "b": [None]}, "IoU"), "$_{$").startswith(b"\x89PNG")


def test_a_report_stands_alone_and_compares_runs(fss, voc_template, monkeypatch):
    monkeypatch.setenv("FSS_DATA", str(voc_template))
    runs = [fss("train", "--arch", arch, "--json").json["runs"][0] for arch in ("mtgnet", "mfgnet")]
    score = fss("evaluate", runs[0], "--json").json["miou"]
    page = Elements(Path(fss("report", *runs, "--json").json["report"]).read_text("utf-8"))
    for words in (
        f"{score:.1f}",
        "Worst episodes",
        "Each description's prior in 1. mtgnet",
        "Priors of 2. mfgnet",
        "not the PASCAL-5i",
    ):
        assert words in page.text
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert len(sources) == 9
    assert all(Image.open(io.BytesIO(base64.b64decode(source.split(",")[1]))).width > 500 for source in sources)
