"""Spreads clients over JAX's devices.

Between programs every device holds every value. Within one, each trains its own clients, and the
devices meet once, to add up their reports and to hand round the clients' new states.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from federated.runtime.backend_interface import FlatFunction

Tensor = Any  # of JAX alone, with all of its methods

_AXIS = "clients"


@functools.cache
def everywhere() -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), (_AXIS,)), PartitionSpec())


def replicate(array: Any) -> Tensor:
    if isinstance(array, jax.Array) and array.sharding == everywhere():
        return array
    # `device_put` would send the array to all other processes, to compare it with theirs.
    array = np.asarray(array)
    return jax.make_array_from_callback(array.shape, everywhere(), array.__getitem__)


def _in_lanes(function: FlatFunction, mapped: Sequence[bool], terms: int) -> FlatFunction:
    """For one device. Stacked values have an axis of groups, which take turns, and one of lanes."""

    def run(real: Tensor, *arguments: Tensor) -> Any:
        def client(_: Tensor, *own: Tensor) -> Sequence[Tensor]:
            rest = iter(own)
            return function(
                *(next(rest) if m else a for a, m in zip(arguments, mapped, strict=True))
            )

        @jax.jit  # so that finding its types, below, does not trace it twice
        def group(stacked: Sequence[Tensor]) -> Any:
            if len(stacked[0]) == 1:  # XLA's plain products are faster than batches of one
                outputs = [output[None] for output in client(*(own[0] for own in stacked))]
            else:
                outputs = jax.vmap(client)(*stacked)
            masks = (jnp.expand_dims(stacked[0], range(1, t.ndim)) for t in outputs[:terms])
            sums = [jnp.sum(t, 0, t.dtype, where=m) for t, m in zip(outputs, masks, strict=False)]
            return sums, outputs[terms:]

        def add_group(totals: Sequence[Tensor], stacked: Sequence[Tensor]) -> Any:
            sums, kept = group(stacked)
            return list(map(jnp.add, totals, sums)), kept

        stacked = [real, *itertools.compress(arguments, mapped)]
        first = [own[0] for own in stacked]
        if len(real) == 1:
            sums, kept = group(first)
            return sums, [own[None] for own in kept]
        zeros = [jnp.zeros(t.shape, t.dtype) for t in group.eval_shape(first)[0]]
        return jax.lax.scan(add_group, zeros, stacked)

    return run


def over_clients(
    function: FlatFunction, mapped: Sequence[bool], terms: int, lanes: int
) -> FlatFunction:
    devices, stacked = jax.device_count(), [True, *mapped]
    in_lanes = _in_lanes(function, mapped, terms)

    def on_device(*arguments: Tensor) -> Any:
        kept: Any
        sums, kept = in_lanes(
            *(a[:, :, 0] if s else a for a, s in zip(arguments, stacked, strict=True))
        )
        return jax.lax.psum(sums, _AXIS) if devices > 1 else sums, [own[:, :, None] for own in kept]

    # The last axis, so that clients in order of size are dealt to the devices in turn.
    own, whole = PartitionSpec(None, None, _AXIS), PartitionSpec()
    sharded = jax.shard_map(
        on_device,
        mesh=everywhere().mesh,
        in_specs=tuple(own if flag else whole for flag in stacked),
        out_specs=(whole, own),
        check_vma=False,
    )

    def run(*arguments: Tensor) -> list[Tensor]:
        clients = len(arguments[0])
        layout = clients // (lanes * devices), lanes, devices
        pairs = zip(arguments, stacked, strict=True)
        dealt = (a.reshape(*layout, *a.shape[1:]) if flag else a for a, flag in pairs)
        sums, kept = (sharded if devices > 1 else on_device)(*dealt)
        return [*sums, *(array.reshape(clients, *array.shape[3:]) for array in kept)]

    return run
