"""The stages of an upload, one after another."""

from collections.abc import Mapping
from typing import NamedTuple

from keras import ops

from federated import hooks, rules
from federated.compression import Compressor
from federated.round.messages import as_tensors, select
from federated.round.sparsity import Sparsity
from federated.run import Run
from federated.scheduling.ledger import ClientConfig
from federated.training import batches
from federated.trees import Tree
from federated.uploads import Output, Receiver, Sender, Stage, Upload
from federated.weights import Tensor, Weights
from tfgda.errors import InputError

Figures = Mapping[str, Tensor]


class Sent(NamedTuple):
    upload: Upload  # as it is combined
    travelling: Upload  # as `bytes_up` counts it
    states: Tree
    figures: tuple[Figures, ...]


class Chain:
    """States, broadcasts and figures are tuples here, with an entry for each stage."""

    def __init__(self, run: Run, sparsity: Sparsity) -> None:
        self._run, self.stages, self._sparsity = run, run.stages, sparsity

    def client_states(self, zeros: Weights) -> Tree:
        packed = self._sparsity.packed(zeros)
        return tuple(
            stage.initial_client_state(packed if isinstance(stage, Compressor) else zeros)
            for stage in self.stages
        )

    def server_states(self, zeros: Weights) -> Tree:
        return tuple(stage.initial_server_state(zeros) for stage in self.stages)

    def _receiver(
        self, stage: Stage, round_: Tensor, state: Tree, figures: Figures, noise: Tree
    ) -> Receiver:
        return Receiver(round_, state, figures, noise if stage is self._run.client_privacy else ())

    def broadcast(self, round_: Tensor, states: Tree, noise: Tree) -> Tree:
        return tuple(
            stage.broadcast(self._receiver(stage, round_, state, {}, noise))
            for stage, state in zip(self.stages, states, strict=True)
        )

    def _checked(self, stage: Stage, method: str, out: Output, upload: Upload, old: Tree) -> Output:
        hook = f"{type(stage).__name__}.{method}"
        if not isinstance(out, Output):
            raise InputError(f"{hook} must return an Output(upload); got {hooks.describe(out)}.")
        if stage is not self._run.client_privacy:  # which widens 16 bits
            hooks.like(hook, out.upload, upload, "an upload like the one it got")
        state = old if out.state is None else hooks.same_state(hook, out.state, old)
        figures = {name: ops.cast(one, "float32") for name, one in (out.figures or {}).items()}
        return out._replace(state=as_tensors(state), figures=figures)

    def _apply(self, stage: Stage, upload: Upload, sender: Sender) -> Output:
        if not isinstance(stage, Compressor):
            return self._checked(stage, "apply", stage.apply(upload, sender), upload, sender.state)
        # Pruned weights need not travel.
        upload = upload._replace(pseudo_gradient=self._sparsity.packed(upload.pseudo_gradient))
        out = self._checked(stage, "apply", stage.apply(upload, sender), upload, sender.state)
        read = self._sparsity.unpacked(out.upload.pseudo_gradient)
        return out._replace(upload=out.upload._replace(pseudo_gradient=read))

    def apply(
        self, upload: Upload, round_: Tensor, config: ClientConfig, states: Tree, broadcasts: Tree
    ) -> Sent:
        sent, key = Sent(upload, upload, (), ()), batches.mix(config.key[0], config.key[1])
        for at, (stage, *own) in enumerate(zip(self.stages, states, broadcasts, strict=True)):
            own_key = key if stage is self._run.compression else batches.mix(key, ~at)
            out = self._apply(stage, sent.upload, Sender(round_, own_key, *own))
            if stage is self._run.attack:
                honest = sent.upload, as_tensors(own[0])
                new, state = select(config.assignment.attacks > 0, out[:2], honest)
                out = out._replace(upload=new, state=state)
            rules.enforce(
                out.figures and self._run.client_privacy not in (None, stage),
                "Privacy",
                type(stage).__name__,
                "its figures would reach the server without noise. Return none.",
            )
            payload = sent.travelling.pseudo_gradient if out.payload is None else out.payload
            sent = Sent(
                out.upload,
                sent.travelling._replace(pseudo_gradient=payload),
                (*sent.states, out.state),
                (*sent.figures, out.figures or {}),
            )
        return sent

    def finish(
        self, upload: Upload, round_: Tensor, states: Tree, figures: Tree, noise: Tree
    ) -> tuple[Upload, Tree, dict[str, Tensor]]:
        """The upload for the algorithm, the server's next states, and figures for the logs."""
        kept, logs = list[Tree](), dict[str, Tensor]()
        for stage, state, sums in reversed(list(zip(self.stages, states, figures, strict=True))):
            out = stage.finish(upload, self._receiver(stage, round_, state, sums, noise))
            upload, state, more, _ = self._checked(stage, "finish", out, upload, state)
            kept, logs = [state, *kept], logs | dict(more or {})
        return upload, tuple(kept), logs
