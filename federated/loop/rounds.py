"""Takes runs through their next rounds: in blocks where that is possible, or else one by one."""

import collections
import copy
import time
import warnings
from collections.abc import Mapping, Sequence

from federated import trees
from federated.clients.roster import Turnout
from federated.loop import blocks
from federated.loop.blocks import Block
from federated.loop.federation import Federation, Logs
from federated.runtime import backend


def _with_room(alike: Sequence[Block]) -> list[Sequence[Block]]:
    """Parts blocks of one program into groups that a device can train at once."""
    first = alike[0]
    # Their tables and data are copied side by side.
    copied = sum(leaf.nbytes for leaf in trees.leaves(first.arguments))
    lanes = first.federation.runtime.most_lanes // first.layout.lanes
    size = max(1, min(lanes, backend.memory() // 4 // copied))
    return [alike[start : start + size] for start in range(0, len(alike), size)]


def _groups(planned: Sequence[Block]) -> list[Sequence[Block]]:
    if len(planned) == 1:
        return [planned]
    alike = collections.defaultdict(list)
    for block in planned:
        alike[blocks.kind(block)].append(block)
    return [group for own in alike.values() for group in _with_room(own)]


def advance(turnouts: Mapping[Federation, Sequence[Turnout]]) -> dict[Federation, list[Logs]]:
    """Runs the first of each run's `turnouts`, and perhaps more. Returns those rounds' logs."""
    started, logs = time.perf_counter(), dict[Federation, list[Logs]]()
    before = {one: (one.state, copy.copy(one.ledger.counts)) for one in turnouts}
    for federation in turnouts:
        federation.check_model_unchanged()
        federation.left_out.clear()
    planned = [Block(one, own) for one, own in turnouts.items() if one.suits_blocks(own[0].cohort)]
    for group in _groups(planned):
        logs.update(zip((block.federation for block in group), blocks.run(group), strict=True))
    for federation, own in turnouts.items():
        if federation not in logs:
            logs[federation] = [federation.run_round(own[0])]
    for federation, own in turnouts.items():
        if not federation.roster.releases(logs[federation]):
            federation.state, federation.ledger.counts = before[federation]
            logs |= advance({federation: federation.roster.draw(1, own[0].downloads)})
    seconds = (time.perf_counter() - started) / sum(map(len, logs.values()))
    for federation, rows in logs.items():
        for row in rows:
            row["seconds"] = seconds
        if left_out := list(federation.left_out):
            warnings.warn(
                f"Left out for having no data or no finite update: {left_out[:10]}"
                + (" and more." if len(left_out) > 10 else "."),
                RuntimeWarning,
                stacklevel=3,
            )
    return logs
