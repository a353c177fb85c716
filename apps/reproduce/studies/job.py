"""Runs a study, and writes its table and its page."""

import importlib
import textwrap

from tfgda import files

from ... import reporting
from ...experiments import folder
from ...report import page
from ...report.job import write_tables
from . import TITLES, Request


def run(request: Request) -> None:
    study, path = importlib.import_module(f".{request.name}", __package__), request.output_dir
    print(TITLES[request.name], flush=True)
    identity = {"the preset": request.name, "--size": "full" if request.is_full else "reduced"}
    identity |= {"--data": str(request.data), "--seeds": str(request.seeds)}
    with folder.claimed(path, identity):
        (pictures := path / "pictures").mkdir(exist_ok=True)
        try:
            outcome = study.run(request._replace(output_dir=pictures))
        finally:
            if not any(pictures.iterdir()):
                pictures.rmdir()
        shown = [page.picture(one) for one in sorted(pictures.glob("[!.]*.png"))]
        lead = "".join([page.note(outcome.method), page.table(outcome.cells), *shown])
        files.write_text(path / "report.html", page.render(TITLES[request.name], [], lead))
        write_tables(path, [outcome.cells], outcome.rows)
    reporting.print_table(outcome.cells)
    ending = f"Results are in {path}. Open report.html there."
    print("", textwrap.fill(outcome.method, 100), page.NOTE, ending, sep="\n")
