"""What clients upload, and the stages through which it passes on its way to the server."""

from collections.abc import Mapping
from typing import NamedTuple

from federated.configured import Configured, overrides
from federated.trees import Tree
from federated.weights import Tensor, Weights

__all__ = ["Output", "Receiver", "Sender", "Stage", "Upload"]


class Upload(NamedTuple):
    """What one client sends, or the mean of that over a cohort."""

    pseudo_gradient: Weights  # from `Algorithm.client_upload`
    statistics: Weights  # such as batch normalization's
    message: Tree  # from `Algorithm.update_client`


class Sender(NamedTuple):
    """The client whose upload a stage is applied to."""

    round: Tensor  # t, from 1
    key: Tensor  # a random int32 of this client, round and stage
    state: Tree  # what the stage keeps at this client
    broadcast: Tree  # from `Stage.broadcast`


class Receiver(NamedTuple):
    """The server, as a stage sees it."""

    round: Tensor  # t, from 1
    state: Tree  # what the stage keeps here
    figures: Mapping[str, Tensor]  # in `finish`: the sums of those that `apply` returned
    noise: Tree = ()  # which `Privacy` alone is told


class Output(NamedTuple):
    """What a stage returns."""

    upload: Upload  # for the next stage, in the same shapes
    state: Tree = None  # the next one, or None to leave it as it is
    figures: Mapping[str, Tensor] | None = None  # numbers, which are no traffic
    payload: Tree = None  # the tensors that travel in place of the pseudo-gradient, if others do


class Stage(Configured):
    """The base of attacks, compressors, aggregators and privacy. On its own it does nothing.

    Each upload passes through the `apply` of every stage. The server combines the results, and
    passes that back through every `finish`, the last stage's first. The methods are traced.
    """

    #: Whether the server must see each upload for it. If so, `broadcast` is no traffic.
    needs_each_upload = False

    #: Whether the server learns only the sum.
    hides_uploads = False

    #: Whether clients count alike in the mean, whatever size they claim.
    counts_alike = False

    @property
    def keeps_mean(self) -> bool:
        """Whether all that a client sends counts, now or later. SCAFFOLD and FedDyn need that."""
        return False

    @property
    def keeps_client_state(self) -> bool:
        """Whether clients keep anything for it. Privacy does not cover that."""
        return overrides(self, "initial_client_state")

    def check_cohort(self, size: int) -> None:
        """Raises `InputError` if it cannot take so many reports in a round."""

    def initial_client_state(self, zeros: Weights) -> Tree:
        """What each client keeps for it at first. `zeros` has the shapes of an update."""
        return ()

    def initial_server_state(self, zeros: Weights) -> Tree:
        """What the server keeps for it at first."""
        return ()

    def broadcast(self, receiver: Receiver) -> Tree:
        """What `apply` is told in this round. By default the server's state."""
        return receiver.state

    def apply(self, upload: Upload, sender: Sender) -> Output:
        """Changes one client's upload, and that client's state."""
        return Output(upload)

    def finish(self, upload: Upload, receiver: Receiver) -> Output:
        """Changes the combined upload, and the server's state. Its figures go to the logs."""
        return Output(upload, figures=receiver.figures)
