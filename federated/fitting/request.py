"""The arguments of `Simulation.fit`, checked against the run and the machine."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from federated.checkpoints import description
from federated.checkpoints.checkpointing import Author, Checkpointer
from federated.evaluation.scoring import Scorer
from federated.execution.federation import Federation
from federated.fitting import capacity
from federated.fitting.divergence import Watch
from federated.fitting.output import Output
from federated.runtime import agreement
from federated.scheduling.samplers import Sampler
from tfgda.errors import InputError, check_count


class Request:
    """`runs` is how many fits share the machine. The arguments after it are those of `fit`.

    Attributes:
        scorers: each gives the logs of some held-out data, by the prefix of their names.
    """

    def __init__(
        self,
        federation: Federation,
        scorer: Scorer,
        author: Author,
        watch: Watch,
        notes: Mapping[str, Any],
        runs: int,
        rounds: int,
        clients_per_round: int | None,
        *,
        sampler: Sampler | None = None,
        validation_data: Any = None,
        test_data: Any = None,
        validation_freq: int = 1,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: int | str = "auto",
        checkpoint_dir: str | os.PathLike[str] | None = None,
        checkpoint_freq: int | None = None,
        output_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.federation, self.callbacks, self.verbose = federation, callbacks or (), verbose
        self.watch, self.sampler, self.losses = watch, sampler, scorer.cloud_losses
        if sampler is not None and not callable(sampler):
            raise InputError(f"sampler must be a function that takes a Draw, got {sampler!r}.")
        if sampler and federation.scheduler.refusal:
            raise InputError(federation.scheduler.refusal)
        self.rounds, self.clients_per_round = check_count("rounds", rounds, 0), clients_per_round
        self.validation_freq = check_count("validation_freq", validation_freq)
        clients = len(federation.population.ids)
        drawn = clients if clients_per_round is None else clients_per_round
        if check_count("clients_per_round", drawn) > clients:
            raise InputError(
                f"clients_per_round is {drawn}, but there are only {clients} clients. Draw fewer."
            )
        federation.run.check_cohort(federation.scheduler.most_reports(drawn), clients)
        self.output = None
        if output_dir is not None:
            if checkpoint_dir is not None:
                raise InputError("output_dir holds the checkpoints too. Drop checkpoint_dir.")
            check_count("rounds, with an output_dir,", rounds, federation.ledger.counts.rounds or 1)
            self.output = Output(federation, Path(output_dir).expanduser(), notes)
            checkpoint_dir = self.output.path / "checkpoint"
        if checkpoint_freq is not None:
            check_count("checkpoint_freq", checkpoint_freq)
            if checkpoint_dir is None:
                raise InputError("checkpoint_freq has no effect. Give a checkpoint_dir too.")
        path, left, self.checkpointer = None, self.rounds, None
        if checkpoint_dir is not None:
            path = Path(checkpoint_dir).expanduser()
            left = max(0, left - federation.ledger.counts.rounds)
            draws = description.of_draws(clients_per_round, sampler)
            self.checkpointer = Checkpointer(
                federation, author, path, checkpoint_freq, self.rounds, draws
            )
        given = {"val": ("validation_data", validation_data), "test": ("test_data", test_data)}
        agreement.check_same(
            {
                "rounds": rounds,
                "clients_per_round": drawn,
                "validation_freq": validation_freq,
                "having a checkpoint_dir": path is not None,
                **{f"having {name}": data is not None for name, data in given.values()},
            }
        )
        capacity.check(federation, left, drawn, path, runs)
        self.scorers = {
            prefix: functools.partial(scorer.score, scorer.hold_out(data, name), None)
            for prefix, (name, data) in given.items()
            if data is not None
        }

    def scored_names(self) -> list[str]:
        """Those that the `scorers` add to the logs."""
        model = self.federation.trainer.model
        names = model.metric_results(model.empty_metrics())
        return [f"{prefix}_{name}" for prefix in self.scorers for name in names]
