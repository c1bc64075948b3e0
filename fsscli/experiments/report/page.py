"""A self-contained HTML page: no script, and nothing loaded from elsewhere."""

import base64
from html import escape

from fsscli.formats.tables import Table

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1e21; background: white }
body { max-width: 1500px; margin: 2em auto; padding: 0 1em }
h2 { border-bottom: 1px solid #ccd; margin-top: 1.8em }
table { border-collapse: collapse } th, td { padding: .25em .8em; text-align: left; border-bottom: 1px solid #e3e5ea }
.number { text-align: right; font-variant-numeric: tabular-nums } .note { color: #555; font-size: 13px; margin: .4em 0 }
.wide { overflow-x: auto } img { max-width: 100%; vertical-align: top }
.columns { display: flex; flex-wrap: wrap; gap: 1.5em } figure { flex: 1 1 420px; max-width: max-content; margin: 0 }
figcaption { font-weight: 600; margin: .5em 0 }
"""


class Page:
    def __init__(self, title: str) -> None:
        self.title, self.parts = title, list[str]()

    def table(self, table: Table) -> None:
        self.parts.append(f"<h2>{escape(table.title)}</h2>{table.html()}")

    def pictures(self, title: str, pictures: list[tuple[str, bytes]], media_type: str) -> None:
        """Captioned pictures, side by side where they fit."""
        figures = "".join(
            f'<figure><figcaption>{escape(caption)}</figcaption><img alt="{escape(f"{title} {caption}")}" '
            f'src="data:{media_type};base64,{base64.b64encode(content).decode()}"></figure>'
            for caption, content in pictures
        )
        if pictures:
            self.parts.append(f'<h2>{escape(title)}</h2><div class="columns">{figures}</div>')

    def html(self) -> str:
        return (
            '<!doctype html><html lang="en"><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f"<title>{escape(self.title)}</title><style>{STYLE}</style>"
            f"<body><h1>{escape(self.title)}</h1>\n" + "\n".join(self.parts) + "\n</body></html>\n"
        )
