"""What would leave a site, for it to read before it joins."""

import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from federated.data import label_sums
from federated.deployment import answering, forms, statistics
from federated.deployment.holding import Source
from federated.deployment.invitations import Invitation
from federated.sums import REPORTS


def _applies(work: Callable[..., Any], source: Source) -> bool:
    """Whether a run on such data may ask for this report."""
    if "event" in REPORTS[work]:
        return source.form["labels"] == "survival"
    of_arrays = work.__module__ == statistics.__name__
    return work.__module__ == label_sums.__name__ or of_arrays != bool(source.rows.columns)


def lines(invitation: Invitation, source: Source, *, is_secure: bool) -> Iterator[str]:
    options, rows, rarest = source.options, source.rows, source.options.rarest_category or 1
    yield f"Nothing was sent. As {invitation.site}, this site would join {invitation.address} with:"
    for name, value in invitation.terms["flags"].items():
        yield f"  --{name}={','.join(value) if isinstance(value, list) else value}"
    yield "\nThese names would leave it:"
    names = {
        "columns": [*(one.name for one in rows.columns), *rows.useless],
        "classes": source.form["classes"],
    }
    for name, own in (
        forms.categories(rows.told(slice(None), rarest)).items() if rows.columns else ()
    ):
        names[f"of {name}, at most"] = [one or "(empty)" for one in own]
    for title, own in ((title, own) for title, own in names.items() if own):
        yield textwrap.fill(
            f"{title}: {', '.join(map(str, own))}",
            100,
            initial_indent="  ",
            subsequent_indent="    ",
        )
    unit = "rows" if rows.groups is None else "groups"
    unit = unit if (rows.persons == rows.units).all() else "persons"
    yield f"It names no category that under {rarest} {unit} have." * bool(rows.columns)
    if withheld := rarest > 1 and rows.withheld.get(source.name):
        yield f"It names none of {', '.join(withheld)}, which may be persons."
    yield "\nIt would send:"
    kinds = ("describe", "sizes", "round", "score", "final sums", "finish")
    yield from (f"  {answering.REPLIES[kind]}" for kind in kinds)
    which = "validation rows" if options.privacy else "rows"
    yield f"\nAs the model needs them, it would send these sums of its {which}:"
    yield from (f"  {what}" for work, what in REPORTS.items() if _applies(work, source))
    yield "\nAll that is summed would be masked, so that the server sees only totals." * is_secure
    yield "Its training rows would only be used in steps with clipping and noise." * bool(
        options.privacy
    )
