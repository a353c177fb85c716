"""The command as one of several processes. All do the same work, and the lead keeps the results."""

import contextlib
import io
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from federated.runtime import agreement, backend
from federated.runtime.agreement import join_cluster
from federated.runtime.cluster import ClusterError
from tfgda.runs import resuming
from tfgda_settings import Federate, quiet_libraries
from tfgda_settings.federate_checks import AUTO


@contextlib.contextmanager
def joined(options: Federate) -> Iterator[None]:
    if options.coordinator is None:
        yield
        return
    coordinator = None if options.coordinator == AUTO else options.coordinator
    with quiet_libraries(descriptor=1):
        is_lead = join_cluster(coordinator, options.processes, options.process_id)
    try:
        # All others are compared as the simulations' settings, and paths may differ.
        names = ("algorithm", "seeds", "baselines", "leave_out", "monitor", "tuning_epochs")
        agreement.check_same({f"--{name}": getattr(options, name) for name in names})
        with contextlib.nullcontext() if is_lead else contextlib.redirect_stdout(io.StringIO()):
            yield
        backend.cluster.wait()
    except BaseException as error:
        if isinstance(error, ClusterError):
            error.add_note("The same command resumes from the last checkpoint.")
        # A usual exit would wait for the other processes, while they wait for this one.
        vars(error)["leave"] = backend.cluster.leave
        raise


@contextlib.contextmanager
def claimed(
    options: Federate, facts: Mapping[str, Sequence[str] | int]
) -> Iterator[resuming.Folders]:
    if backend.cluster.is_lead:
        with resuming.claimed(options, facts) as command:
            backend.cluster.of_lead([str(command.root.path.resolve()), command.done])
            yield command
    else:
        path, done = backend.cluster.of_lead(None)
        with tempfile.TemporaryDirectory() as scratch:
            yield resuming.Folders(options, Path(scratch), Path(path), done)
