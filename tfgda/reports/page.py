"""A report as one HTML page, which loads nothing and runs no script."""

import base64
import hashlib
import html
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib import colors
from matplotlib.figure import Figure

from tfgda.reports import charts, study, tables
from tfgda.reports.groups import Group, by_setting, find, tested_on_other_rows

_MOST_PARTITIONS, _MOST_STUDIES = 4, 20
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 1150px;
       margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }
h2 { margin-top: 2em; border-bottom: 1px solid #ccc }
img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .25em .7em; border-bottom: 1px solid #e3e3e3; vertical-align: bottom }
td + td { white-space: nowrap }
td:first-child, th:first-child { text-align: left; overflow-wrap: anywhere; min-width: 9em }
.wide { overflow-x: auto; margin-bottom: 1.2em }
.note, figcaption { color: #555 }
.legend { display: flex; flex-wrap: wrap; gap: .1em 1.5em; padding: 0; list-style: none }
.legend i { display: inline-block; width: 1.4em; height: .3em; margin: 0 .4em .25em 0 }
figure { margin: 0 }
details[open] { margin-bottom: 1.5em }
"""
NOTE = "Figures are means over seeds. A ± and a band reach to the ends of a 95% interval."
FIRST_FOLD = "The table of settings has only the first fold of a run with folds."
OTHER_ROWS = "Some settings were tested on different rows, so their scores do not compare."


class Section(NamedTuple):
    title: str
    groups: Sequence[Group]
    rows: Sequence[tables.Row]

    @classmethod
    def of(cls, title: str, groups: Sequence[Group], target: float | None = None) -> "Section":
        target = target or tables.common_target(groups)
        return cls(title, groups, [tables.row_of(group, target) for group in groups])

    @property
    def cells(self) -> list[list[str]]:
        return tables.cells(self.rows)


def sections_of(folders: Sequence[Path], target: float | None = None) -> list[Section]:
    """Of all runs below the `folders`, with those that differ only in their seeds together."""
    found, titles = find(folders), {"algorithm": "Federation", "method": "Fine-tuning"}
    kinds = {title: [run for run in found if run.kind == kind] for kind, title in titles.items()}
    return [Section.of(title, by_setting(own), target) for title, own in kinds.items() if own]


def table(cells: Sequence[Sequence[str]]) -> str:
    return f'<div class="wide">{tables.as_html(cells)}</div>'


def note(text: str) -> str:
    return f'<p class="note">{html.escape(text)}</p>'


def _image(content: bytes, kind: str, text: str) -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return f'<img alt="{html.escape(text)}" src="{source}">'


def picture(path: Path) -> str:
    return _image(path.read_bytes(), "png", path.stem)


def chart(figure: Figure, text: str) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return _image(buffer.getvalue(), "svg+xml", text)


def _legend(groups: Sequence[Group]) -> str:
    items = (
        f'<li><i style="background:{colors.to_hex(f"C{index}")}"></i>{html.escape(group.label)}'
        for index, group in enumerate(groups)
    )
    return f'<ul class="legend">{"".join(items)}</ul>'


def _partitions(groups: Sequence[Group]) -> Iterator[str]:
    distinct: dict[bytes, str] = {}
    for group in groups:
        first = group.runs[0]
        if (path := first.path / "partition.png").exists() and len(distinct) < _MOST_PARTITIONS:
            content, caption = path.read_bytes(), f"{group.label}, seed {first.summary['seed']}"
            distinct.setdefault(
                hashlib.sha256(content).digest(),
                f"<figure>{_image(content, 'png', 'What the clients hold')}"
                f"<figcaption>As in {html.escape(caption)}</figcaption></figure>",
            )
    if distinct:
        yield "<h3>Partition</h3>"
        yield from distinct.values()


def _study(folder: Path) -> Iterator[str]:
    found = study.Study.read(folder)
    yield f"<ul>{''.join(f'<li>{html.escape(one)}' for one in found.verdicts)}</ul>"
    yield from map(note, found.notes)
    yield from map(table, found.tables)
    yield from (picture(folder / name) for name in study.PICTURES if (folder / name).exists())


def _studies(groups: Sequence[Group]) -> Iterator[str]:
    folders = dict.fromkeys(run.command_folder for group in groups for run in group.runs)
    studied = [folder for folder in folders if (folder / study.FILE).exists()][:_MOST_STUDIES]
    for folder in studied:
        heading = f"<summary><b>Is federating worth it?</b> {html.escape(str(folder))}</summary>"
        yield "<details open>" if len(studied) == 1 else "<details>"
        yield from (heading, *_study(folder), "</details>")


def _shared_flags(groups: Sequence[Group]) -> str:
    first, *others = (group.runs[0].flags for group in groups)
    shared = (f"{n}={v}" for n, v in first.items() if all(one.get(n) == v for one in others))
    return f"<details><summary>Settings in common</summary>{note(' '.join(shared))}</details>"


def _section(section: Section) -> Iterator[str]:
    groups = section.groups
    yield f"<h2>{html.escape(section.title)}</h2>"
    yield from _studies(groups)
    yield table(section.cells)
    yield note(OTHER_ROWS) if tested_on_other_rows(groups) else ""
    yield note(FIRST_FOLD) if any("folds" in group.runs[0].flags for group in groups) else ""
    yield _shared_flags(groups)
    folders = "".join(note(f"{group.label}: {group.folders}") for group in groups)
    yield f"<details><summary>Run folders</summary>{folders}</details>"
    if len(groups := charts.leading(groups)) < len(section.groups):
        yield note(
            f"The charts show the best {len(groups)} of {len(section.groups)} by validation."
        )
    for heading, figure in charts.all_of(groups).items():
        yield f"<h3>{heading}</h3>"
        yield "" if heading.startswith("Spread") else _legend(groups)
        yield chart(figure, heading)
    yield from _partitions(groups)


def render(title: str, sections: Sequence[Section], lead: str = "") -> str:
    """`lead` is HTML to put first."""
    body = "\n".join(part for section in sections for part in _section(section))
    method = note("The sections below have the details. " * bool(lead) + NOTE) if body else ""
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{html.escape(title)}</title>\n<style>{_STYLE}</style>\n"
        f"<h1>{html.escape(title)}</h1>\n{lead}\n{method}\n{body}\n</html>\n"
    )
