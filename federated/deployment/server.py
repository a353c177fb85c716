"""The coordinator's job: `tfgda-server`."""

import contextlib
import dataclasses
import shutil
from typing import Any

import numpy as np

from federated import trees
from federated.data import holding_out
from federated.deployment import preparing, terms
from federated.deployment.concluding import Conclusion
from federated.deployment.flower.link import Link
from federated.deployment.invitations import Roster
from federated.deployment.network import Network
from federated.deployment.preparing import Prepared
from federated.deployment.rounds import Rounds
from federated.deployment.validating import Validation, scored_part
from federated.experiment import cohorts, printing, privacy, solving, table_trials, trial
from federated.experiment.backbone import Backbone
from federated.fitting.recorder import Recorder
from federated.population.elsewhere import Elsewhere
from federated.training.local_layers import ClientModel
from tfgda import files, plots, runs
from tfgda.errors import InputError, some
from tfgda.layers.transformer import tokenizer_of
from tfgda.reports import figures
from tfgda.reports.results import Results
from tfgda.reports.study import Study
from tfgda.runs import jobs, resuming, tracking
from tfgda.runs.folder import DEPLOYMENT, INVITATIONS
from tfgda.transfer import preprocessing
from tfgda_settings import Federate, records
from tfgda_settings.serving import Serving

_SHARED = "shared_layers.keras"


def _terms(options: Federate, backbone: Backbone | None) -> dict[str, Any]:
    reading = {
        name: getattr(options, name) for name in ("text_column", "image_column", "image_size")
    }
    pretrained = backbone and backbone.pretrained
    if (
        backbone
        and pretrained
        and not tokenizer_of(pretrained)
        and len(pretrained.inputs[0].shape) > 2
    ):
        with contextlib.suppress(InputError):  # it may be for series
            size = max(preprocessing.reading_size(pretrained, options))
            reading |= {"image_size": size, "squash": backbone.squashes}
    return {"flags": terms.flags_of(options), "reading": reading}


def _validation(prepared: Prepared, network: Network, rounds: Rounds) -> Validation:
    """It has the simulation. Making that checks the last of the flags."""
    sizes = {name: own[0] for name, own in prepared.sizes.items()}
    clients = Elsewhere(sizes, prepared.stand_in, rounds)
    simulation = trial.simulation_of(prepared.setup, clients, class_weight=None)
    return Validation(prepared.setup.options, simulation, network, rounds, prepared.sizes)


def _train(
    options: Federate, validation: Validation, rounds: Rounds, folder: runs.RunFolder, listener: Any
) -> tuple[dict[str, Any], dict[str, Any], list[dict[str, Any]]]:
    """The network that is chosen, which the Keras model then has, the summary and the logs."""
    simulation = validation.simulation
    recorder = Recorder(folder, validation.names, True, listener)
    simulation.fit(
        options.rounds,
        options.clients_per_round,
        callbacks=[validation, *jobs.callbacks_of(options, folder.path), recorder],
        verbose=0,
        checkpoint_dir=folder.checkpoints,
        checkpoint_freq=1,
    )
    cohorts.write(folder.path, rounds.cohorts)
    model, federation = validation.chosen(), simulation._federation
    part = trees.flatten(scored_part(federation, federation.state))[1].unflatten(model["weights"])
    scored = federation.state._replace(**part).model(federation.run.scored_model)
    shared = ClientModel(*scored, federation.local_mean)
    federation.trainer.model.write(federation.trainer.layers.join(shared, federation.frozen))
    return (
        model,
        recorder.summary(federation, options.algorithm[0].text, model["round"]),
        recorder.rows,
    )


def _run(
    prepared: Prepared,
    network: Network,
    rounds: Rounds,
    validation: Validation | None,
    folder: runs.RunFolder,
) -> Results:
    setup, options, names = prepared.setup, prepared.setup.options, list(prepared.sizes)
    name = options.algorithm[0].text
    is_partial = options.local_layers or terms.run_of(options).algorithm.local_layers
    with trial.listeners(setup, folder.path) as listeners:
        model, summary, logs = (
            _train(options, validation, rounds, folder, listeners) if validation else (None, {}, [])
        )
        conclusion = Conclusion(setup, network, names, rounds.quorum(len(names)), model)
        if choice := conclusion.choice:
            if options.exact:
                summary, logs = table_trials.of_exact(options, choice.log, len(names))
                folder.write_metrics(logs)
            else:
                summary = table_trials.with_solving(
                    summary, choice.log, len(names), kept=choice.has_network
                )
            summary |= {
                "model": "mlp" if choice.has_network else "linear",
                "own_weights": choice.own,
            }
            solving.save(choice, setup, folder.path / "model.keras")
        else:
            # Its local layers are as they began, so it must not pass for the model.
            setup.save_model(folder.path / (_SHARED if is_partial else "model.keras"))
        plots.learning_curves({name: [logs]}, folder.path / "curves.png")
        summary |= {f"{p}_{n}": v for p, own in conclusion.scores.items() for n, v in own.items()}
        summary |= {
            "class_names": setup.learner.class_names,
            "sites_without_the_model": conclusion.missing,
        }
        if options.privacy:
            spent = {site: own["epsilon"] or 0.0 for site, own in conclusion.told.items()}
            promised = terms.run_of(options).row_privacy
            assert promised
            # One that has not told may have spent all.
            spent |= dict.fromkeys(conclusion.missing, promised.epsilon)
            summary |= privacy.summary(
                {
                    "epsilon": max(spent.values()),
                    "delta": promised.delta,
                    "epsilon_by_client": spent,
                },
                (),
            )
        found = conclusion.findings()
        by_client = {site: row.estimates[name].by_seed[0] for site, row in found.clients.items()}
        rows = [
            {"client": figures.cell(site), "test_examples": prepared.sizes[site][2], **own}
            for site, own in by_client.items()
        ]
        runs.write_table(folder.path / "clients.csv", rows, [] if rows else ["client"])
        found.write(folder.path)
        folder.write_summary(summary := summary | {"by_client": by_client} | found.summary())
        listeners.summary = summary
    notes = [
        *prepared.notes,
        *printing.notes([summary], options),
        *printing.chosen([summary], options),
        *found.notes(),
    ]
    if dropped := summary.get("clients_dropped"):
        notes.append(
            f"Sites missed {dropped:,} of their rounds. {cohorts.FILE} says who took part in each."
        )
    if is_partial:
        notes.append(f"Only the sites have whole models. {_SHARED} has untrained local layers.")
    if conclusion.missing:
        notes.append(
            f"{some(conclusion.missing, 20)} did not get the model. "
            "Repeat the command when they are back."
        )
    sentences = [sentence for _, sentence in found.verdicts().values()]
    study = Study(found.tables(), notes, sentences).saved(folder.path)
    return Results(
        folder.path,
        study.tables,
        [*notes, "", *sentences],
        pictures=[folder.path / "comparison.png"],
        failure=printing.failure([summary]),
    )


def _introduce(prepared: Prepared) -> None:
    train, validation, test = np.sum(list(prepared.sizes.values()), axis=0)
    print(f"{train:,} rows to train, {validation:,} to validate and {test:,} to test")
    if classes := prepared.setup.learner.class_names:
        print(f"{len(classes)} classes: {some(classes, 20)}")
    print(*prepared.notes, sep="\n", end="\n" * bool(prepared.notes), flush=True)


def run(serving: Serving, options: Federate) -> Results:
    terms.check(options)
    tracking.check_installed(options.log_to)
    names, path = (
        list(map(str, holding_out.number_clients(np.array(serving.sites, object))[0])),
        options.output_dir,
    )
    drawn, is_secure = options.clients_per_round or len(names), terms.is_secure(options)
    if not (serving.quorum or 1) <= drawn <= len(names) or (is_secure and drawn < 2):
        raise InputError(
            f"A round cannot have {drawn} of {len(names)} sites"
            + (
                f" and a quorum of {serving.quorum}"
                if serving.quorum
                else " and a secure sum" * is_secure
            )
            + ". Change --sites, --clients_per_round or --quorum."
        )
    terms.run_of(options).check_cohort(drawn, len(names))
    resuming.check_usable(path)
    if (path / records.RUN).exists() and not (path / DEPLOYMENT).is_dir():
        raise InputError(f"{path} holds a simulation. Choose a new --output_dir.")
    backbone = Backbone(options) if options.backbone else None
    options, roster = dataclasses.replace(options, data=None), Roster(path)  # type: ignore[arg-type]
    with files.claimed(path / DEPLOYMENT):
        host, port = serving.host_and_port
        has_begun = (path / records.RUN).exists()
        new = roster.invite(
            names, serving.address, host, _terms(options, backbone), fixed=has_begun
        )
        link, told = Link(roster.public_keys), path / DEPLOYMENT / "told"
        if not has_begun and told.exists():  # the sites may have mended their data
            shutil.rmtree(told)
        with link.serving(serving.listen or host, port, roster.certificate, roster.tls_key):
            print(f"Serving at {serving.address}", flush=True)
            if new:
                print(
                    f"Send {some(new, 20)} the new invitations in {path / INVITATIONS}", flush=True
                )
            network = Network(link, told, serving.deadline, is_secure=is_secure)
            rounds = Rounds(network, names, serving.quorum)
            try:
                prepared = preparing.prepare(options, network, names, backbone)
                options = prepared.setup.options
                validation = None if options.exact else _validation(prepared, network, rounds)
            except InputError as error:
                if not has_begun:
                    network.dismiss(error.args[0])
                raise
            _introduce(prepared)
            with resuming.claimed(options, {"the sites": names}) as command:
                return _run(prepared, network, rounds, validation, command.root)
