"""What a private run says of itself: what its ε covers, and what it does not."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

COVERS = "model.keras, and theta_norm, h_norm and clip in the logs, for each training client"
DOES_NOT_COVER = (
    "the held-out clients, which validate and give the inputs' statistics; test scores and "
    "timings, which carry no noise; split.npz, run.json and checkpoint/; and the data's form: "
    "its classes, columns and number of clients"
)


def summary(spent: Mapping[str, float] | None) -> dict[str, Any]:
    notes = {"epsilon_covers": COVERS, "epsilon_does_not_cover": DOES_NOT_COVER}
    return {**spent, **notes} if spent else {}


def notice(summaries: Sequence[Mapping[str, Any]]) -> str:
    first, count = summaries[0], len(summaries)
    several = f" Each of the {count} runs spends that much." if count > 1 else ""
    return (
        f"ε = {first['epsilon'] or math.inf:.3g} at δ = {first['delta']:g}, with a noise "
        f"multiplier of {first['noise_multiplier']:.3g}.{several} It covers {COVERS}. "
        f"It does not cover {DOES_NOT_COVER}."
    )
