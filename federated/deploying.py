"""The Python calls of a run on separate machines. They import Flower only when they are called."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfgda.errors import InputError
from tfgda.reports.results import Results
from tfgda.runs import jobs
from tfgda_settings import Serving
from tfgda_settings.errors import as_keywords

_Path = str | os.PathLike[str]


def serve(
    sites: Sequence[str] | str, *, output_dir: _Path, verbose: int = 1, **settings: Any
) -> Results:
    """Invites sites, trains across them and writes a run folder: `tfgda-server`.

    ```python
    federated.serve(["north", "south"], label_column="ill", output_dir="runs/study")
    ```

    Args:
        sites: their names. Each gets an invitation in the folder's `invitations`.
        output_dir: a new folder, or one to resume.
        verbose: 0 prints no progress.
        **settings: `address`, `listen`, `deadline`, `quorum`, and `federate`'s but for the data.
    """
    serving, options = Serving.with_run({"sites": sites, "output_dir": output_dir, **settings})
    from federated.deployment import server

    with jobs.quietly(verbose):
        results = server.run(serving, options)
    if results.failure:
        warnings.warn(as_keywords(results.failure), RuntimeWarning, stacklevel=2)
    return results


def revoke(site: str, *, output_dir: _Path) -> None:
    """Shuts a site out of a server's run, also while that runs: `tfgda-server --revoke`."""
    from federated.deployment.invitations import Roster

    Roster(Path(output_dir).expanduser()).revoke(site)


def reinvite(site: str, *, output_dir: _Path) -> Path:
    """Writes a new invitation, which voids the site's old one: `tfgda-server --reinvite`.

    It also lets a revoked site back in, and works while the server runs. Returns the file.
    """
    from federated.deployment.invitations import Roster

    return Roster(Path(output_dir).expanduser()).renew(site)


def _located(data: Any) -> Any:
    return Path(data).expanduser() if isinstance(data, str | os.PathLike) else data


def _listed(names: Sequence[str] | str) -> list[str]:
    return [
        one.strip()
        for text in ([names] if isinstance(names, str) else names)
        for one in text.split(",")
    ]


def join(
    invitation: _Path,
    data: Any,
    *,
    test_data: Any = None,
    output_dir: _Path | None = None,
    allow: Sequence[str] | str = (),
    preview: bool = False,
    encoding: str | None = None,
    column_names: Sequence[str] | str = (),
    image_folder: _Path | None = None,
    verbose: int = 1,
) -> Results:
    """Takes part in a server's run with this site's data, and gets the model: `tfgda-site`.

    ```python
    federated.join("north.json", "ours.csv", preview=True)
    ```

    Args:
        invitation: the file from the coordinator.
        data: a path, a DataFrame or `(x, y)`. It stays on this machine.
        test_data: another such, to take the place of the test split.
        output_dir: for the model, the site's state and the log of all that it sent. By default
            a folder in `runs` that is named for the site and the run.
        allow: the parts that are not built in and may run here, each as `module:Class`.
        preview: sends nothing, and returns what would be sent.
        encoding: of a text table. By default UTF-8.
        column_names: for a table without a header. By default any in the invitation.
        image_folder: where the paths in a table start. By default beside the table.
        verbose: 0 prints no progress.
    """
    if data is None:
        raise InputError("--data is missing. Give this site's table, arrays or folder of images.")
    from federated.deployment import site

    reading = {
        "encoding": encoding,
        "column_names": _listed(column_names),
        "image_folder": image_folder and os.fspath(image_folder),
    }
    with jobs.quietly(verbose):
        path, own, test, folder = map(_located, (invitation, data, test_data, output_dir))
        return site.run(path, own, test, folder, _listed(allow), preview=preview, **reading)
