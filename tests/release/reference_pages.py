"""`make docs`: writes the manual's pages that follow from declarations in the code."""

import collections
import functools
import inspect
import itertools
import re
from pathlib import Path

import keras

import federated
import surface
from federated import Conditions, aggregators, attacks, compression
from federated.run import Run
from tfgda import InputError

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
_SETTINGS = """# Settings

These are the commands' flags, as `--helpshort` prints them.
Each is also a keyword of the command's Python call.
A flag that takes several values is repeated, and its keyword takes a list.
`tfgda-table`, `tfgda-sweep` and `tfgda-reproduce` also take the flags of the job that they run.
`make docs` writes this page."""
_COMBINATIONS = """# What combines with what

Any algorithm combines with any parts, and parts with each other, unless the pair is listed here.
A refused pair raises an error with the same reason, before any training.
`make docs` writes this page from what
[algorithms](../how-to/write-an-algorithm.md#what-an-algorithm-declares) and
[stages](../how-to/real-conditions.md#your-own-stage) declare.
For an algorithm of your own, `federated.conformance.check` prints its rows."""
_LAST = """Under privacy, FedCM and MoFedSAM also need `local_steps`, and
[some other settings](../concepts/privacy.md#what-ε-covers) are refused.
Row privacy also refuses [algorithms that read the rows](../concepts/privacy.md#privacy-for-rows).
An [export to TFF](../how-to/tff.md) can hold a server optimizer, a robust rule and compression."""
_PLAIN = functools.partial(compression.TopK, error_feedback=False)
PARTS = {
    "a server optimizer": ("server_optimizer", keras.optimizers.SGD),
    "privacy": ("privacy", lambda: federated.Privacy(noise_multiplier=1)),
    "row privacy": ("privacy", lambda: federated.RowPrivacy(4)),
    "a secure sum": ("aggregator", aggregators.SecureSum),
    "a median, a trimmed mean or Krum": ("aggregator", aggregators.Median),
    "a norm bound": ("aggregator", aggregators.NormBound),
    "compression with error feedback": ("compression", compression.RandomK),
    "compression without error feedback": (
        "compression",
        lambda: compression.RandomK(error_feedback=False),
    ),
    "an attack": ("attack", attacks.SignFlip),
    "a clock": ("conditions", Conditions),
    "absent or late clients": ("conditions", lambda: Conditions(dropout=0.1)),
    "a buffer": ("conditions", lambda: Conditions(buffer=2)),
}
_READERS = {"`Quantize`, `TopK` or `PowerSGD`": ("compression", _PLAIN)}


def _row(flag):
    text = re.sub(r";\s+repeat this option.*", ".", flag.help, flags=re.DOTALL)
    text = re.sub(r"^<(.*?)>:", lambda match: f"`{match[1].replace('|', '`, `')}`:", text)
    default = " ".join(map(str, flag.default)) if isinstance(flag.default, list) else flag.default
    return f"| `--{flag.name}` | {'' if default is None else default} | {text} |"


def settings():
    blocks = [_SETTINGS]
    for program in surface.PROGRAMS:
        rows = "\n".join(map(_row, surface.flags_of(program)))
        blocks += [f"## {program}", f"| Flag | Default | Meaning |\n|---|---|---|\n{rows}"]
    return "\n\n".join(blocks) + "\n"


def _reason(algorithm, *parts):
    """The first sentence of the refusal, if there is one."""
    try:
        Run(algorithm(), **{keyword: make() for keyword, make in parts})
    except InputError as error:
        return re.split(r"(?<=\.) ", str(error).rpartition(": ")[2])[0]
    return None


def _table(header, refusals):
    """Parts that refuse the same for the same reason share a row."""
    rows = collections.defaultdict(list)
    for part, other, reason in (one for one in refusals if one[2]):
        rows[part, reason].append(other)
    alike = collections.defaultdict(list)
    for (part, reason), others in rows.items():
        alike[", ".join(others), reason].append(part)
    lines = (f"| {'; '.join(own)} | {others} | {why} |" for (others, why), own in alike.items())
    return "\n".join([f"| Part | {header} | Because |\n|---|---|---|", *lines])


def combinations():
    public = (one.value for one in surface.EXPORTS if inspect.isclass(one.value))
    algorithms = [one for one in public if federated.Algorithm in one.__mro__[1:]]
    with_algorithms = (
        (name, one.__name__, _reason(one, part))
        for name, part in PARTS.items()
        for one in algorithms
    )
    pairs = [*itertools.combinations(PARTS, 2), *(("a secure sum", name) for name in _READERS)]
    parts = PARTS | _READERS
    with_parts = (
        (first, second, _reason(federated.FedAvg, parts[first], parts[second]))
        for first, second in pairs
        if parts[first][0] != parts[second][0]
    )
    tables = _table("Refuses the algorithms", with_algorithms), _table("Refuses", with_parts)
    blocks = _COMBINATIONS, "## Parts and algorithms", tables[0], "## Pairs of parts", tables[1]
    return "\n\n".join([*blocks, _LAST]) + "\n"


PAGES = {"settings.md": settings, "combinations.md": combinations}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (FOLDER / name).write_text(page(), encoding="utf-8")
