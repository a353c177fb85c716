"""Which parts of a run go together, and that those which do, run."""

import keras
import numpy as np
import pytest

import federated
from federated import Conditions, aggregators, attacks, compression
from federated.run import Run
from federated.runtime import backend
from helpers import assert_close, assert_same, classifier, flat, population
from tfgda import InputError, adapt

pytestmark = pytest.mark.usefixtures("quick_lowering")
COLUMNS = (
    *("server optimizer", "privacy", "secure sum", "robust rule", "compression", "attack"),
    *("clock", "absent or late clients", "buffer"),
)
#: As it follows from each method's mathematics. A letter is a reason, and a dot allows the pair.
GRID = {
    "FedAvg, FedProx, FedSAM, FedNTD, FedLC, FFALoRA": ".........",
    "FedAvgM, FedAdam, FedYogi, FedAdagrad": "s........",
    "FedCM, MoFedSAM": ".........",
    "FedNova, MOON, Ditto, FedRep": ".a.......",
    "Scaffold, ScaffoldM": ".a.t....m",
    "FedDyn, FedSpeed, FedSMOO": "sa.t....m",
    "FedGMT": "sart....m",
    "QFedAvg": "sart.....",
    "FedExLoRA": ".art.....",
    "FedACG": "s.......m",
    "AdaBest, AdaStride": "sa......m",
    "EASGD": ".a.......",
    "OverlapLocalSGD": ".a......m",
    "DmSGD": "gggggg.ee",
    "server optimizer": " ........",
    "privacy": "  .na.ppp",
    "secure sum": "    r....",
    "robust rule": "    .....",
    "compression": "     ....",
    "attack": "      ...",
}
REASONS = {
    "s": "already steps beyond the mean",
    "a": "accounting does not cover|carry no noise",
    "t": "needs the true mean",
    "m": "have the same model",
    "g": "gossip has none",
    "e": "exchange at once",
    "n": "sized for a sum",
    "p": "secret Poisson cohorts",
    "r": "read each client's upload",
}
TABLE = {row: dict(zip(COLUMNS, cells, strict=True)) for row, cells in GRID.items()}
PARTS = {
    "server optimizer": lambda: {"server_optimizer": keras.optimizers.SGD(0.7, momentum=0.3)},
    "privacy": lambda: {"privacy": federated.Privacy(None, 0.1, quantile=0.5, key=bytes(16))},
    "secure sum": lambda: {"aggregator": aggregators.SecureSum()},
    "robust rule": lambda: {"aggregator": aggregators.TrimmedMean(0.34)},
    "compression": lambda: {"compression": compression.PowerSGD(1)},
    "attack": lambda: {"attack": attacks.LabelFlip(scale=2)},
}
CONDITIONS = {
    "clock": {"speed_sigma": 0.5},
    "absent or late clients": {"availability": 0.8, "period": 3, "dropout": 0.2, "deadline": 0.6},
    "buffer": {"buffer": 3, "max_staleness": 2},
}


def options(names):
    conditions = {k: v for name in names for k, v in CONDITIONS.get(name, {}).items()}
    given = {k: v for name in names for k, v in PARTS.get(name, dict)().items()}
    return given | ({"conditions": Conditions(**conditions)} if conditions else {})


def cells():
    for row, columns in TABLE.items():
        for column, cell in columns.items():
            for algorithm in ["FedAvg"] if row in PARTS else row.split(", "):
                if cell != " ":
                    yield algorithm, [row, column] if row in PARTS else [column], cell


def bundles():
    """Few runs that between them have every pair that the table allows."""
    left = [(a, *names) for a, names, cell in cells() if cell == "."]
    first_of_rows = {row.split(", ")[0] for row in TABLE}
    left = [pair for pair in left if pair[0] in first_of_rows]

    def go_together(one, other):
        return TABLE.get(one, {}).get(other) == "." or {one, other} <= CONDITIONS.keys()

    while left:
        algorithm, *chosen = left[0]
        allowed = next(own for row, own in TABLE.items() if row.split(", ")[0] == algorithm)
        wanted = [name for pair in left if pair[0] == algorithm for name in pair[1:]]
        for name in dict.fromkeys(wanted):
            fits = all(go_together(name, own) or go_together(own, name) for own in chosen)
            if name not in chosen and fits and allowed[name] == ".":
                chosen.append(name)
        left = [p for p in left if p[0] != algorithm or not set(p[1:]) <= set(chosen)]
        yield pytest.param(algorithm, chosen, id=f"{algorithm}: {', '.join(chosen)}")


def simulation(algorithm, names, **more):
    clients, built = population(5, 8, 7, 6, 5, 8), getattr(federated, algorithm)()
    more |= {"local_steps": 2} if algorithm == "FedCM" else {}
    model = classifier()
    if "LoRA" in algorithm:
        model = adapt(model, 3, "baseline", lora=2)
        model.compile(keras.optimizers.SGD(0.1))
    return federated.Simulation(model, built, clients, batch_size=4, **options(names), **more)


@pytest.mark.once
def test_the_table_names_every_algorithm_and_each_cell_is_what_happens():
    public = (getattr(federated, name) for name in federated.__all__)
    kinds = {
        k.__name__ for k in public if isinstance(k, type) and issubclass(k, federated.Algorithm)
    }
    assert {algorithm for algorithm, _, _ in cells()} == kinds - {"Algorithm"}
    for algorithm, names, cell in cells():
        built = getattr(federated, algorithm)()
        if cell == ".":
            Run(built, **options(names))
            continue
        with pytest.raises(InputError, match=f"cannot go with.*({REASONS[cell]})"):
            federated.Simulation(classifier(), built, population(4), **options(names))
    unbiased = compression.Quantize(error_feedback=False)
    Run(federated.FedAvg(), compression=unbiased, **options(["privacy"]))
    with pytest.raises(InputError, match="Turn error feedback on"):
        Run(federated.FedDyn(), compression=unbiased)


@pytest.mark.slow
@pytest.mark.once
@pytest.mark.parametrize(("algorithm", "names"), list(bundles()))
def test_what_it_allows_runs_and_resumes(algorithm, names, tmp_path):
    run, cohort = simulation(algorithm, names), None if algorithm == "DmSGD" else 4
    start = flat(run.get_weights())
    run.fit(3, cohort, verbose=0, checkpoint_dir=tmp_path)
    unbroken = run.fit(3, cohort, verbose=0).history
    assert not run.diverged and np.linalg.norm(flat(run.get_weights()) - start) > 1e-3
    if algorithm not in ("FedAvg", "FedAvgM", "EASGD", "DmSGD"):
        return  # those between them have every kind of state that a part keeps
    resumed = simulation(algorithm, names)
    history = resumed.fit(6, cohort, verbose=0, checkpoint_dir=tmp_path).history
    assert_same(resumed.get_weights("cloud"), run.get_weights("cloud"))
    for name in unbroken.keys() - {"seconds"}:
        np.testing.assert_array_equal(history[name][3:], unbroken[name])


@pytest.mark.slow
@pytest.mark.skipif("vmap" not in backend.lowerings, reason="only JAX runs rounds in blocks")
@pytest.mark.parametrize(
    ("algorithm", "names"),
    [
        ("FedAdam", ["robust rule", "compression", "attack", *CONDITIONS]),
        ("FedAvg", ["privacy", "secure sum"]),
        ("DmSGD", ["clock"]),
    ],
)
def test_blocks_of_rounds_agree_with_clients_in_turn(algorithm, names):
    runs = [simulation(algorithm, names, lowering=one, chunk_size=4) for one in ("vmap", "xla")]
    for run in runs:
        run.fit(8, None if algorithm == "DmSGD" else 4, verbose=0)
    assert_close(*(run.get_weights() for run in runs), 1e-4)


@pytest.mark.once
def test_a_checkpoint_knows_its_parts(tmp_path):
    simulation("FedAvg", ["server optimizer", "attack"]).fit(1, checkpoint_dir=tmp_path)
    other = {"server_optimizer": keras.optimizers.SGD(0.7), "aggregator": aggregators.Median()}
    with pytest.raises(InputError) as refusal:
        simulation("FedAvg", [], **other).fit(2, checkpoint_dir=tmp_path)
    for change in ("aggregator was None", "attack was LabelFlip", "momentum was 0.3"):
        assert change in str(refusal.value)
