"""The command as one of several processes. All do the same work, and the lead keeps the results."""

import contextlib
import io
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import federated
from federated.runtime import agreement, backend
from federated.runtime.cluster import ClusterError

from .. import cli, resuming
from .definitions import AUTO
from .options import Options


@contextlib.contextmanager
def joined(options: Options) -> Iterator[None]:
    if options.coordinator is None:
        yield
        return
    coordinator = None if options.coordinator == AUTO else options.coordinator
    with cli.quiet_libraries(descriptor=1):
        is_lead = federated.join_cluster(coordinator, options.processes, options.process_id)
    cli.on_failure = backend.cluster.leave
    try:
        # All others are compared as the simulations' settings, and paths may differ.
        names = ("algorithm", "seeds", "baselines", "leave_out", "monitor", "tuning_epochs")
        agreement.check_same({f"--{name}": getattr(options, name) for name in names})
        with contextlib.nullcontext() if is_lead else contextlib.redirect_stdout(io.StringIO()):
            yield
        backend.cluster.wait()
    except ClusterError as error:
        cli.fail(f"{error} The same command resumes from the last checkpoint.")


@contextlib.contextmanager
def claimed(
    options: Options, facts: Mapping[str, Sequence[str] | int]
) -> Iterator[resuming.Folders]:
    if backend.cluster.is_lead:
        with resuming.claimed(options, facts) as command:
            backend.cluster.of_lead([str(command.root.path.resolve()), command.done])
            yield command
    else:
        path, done = backend.cluster.of_lead(None)
        with tempfile.TemporaryDirectory() as scratch:
            yield resuming.Folders(options, Path(scratch), Path(path), done)
