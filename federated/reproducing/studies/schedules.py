"""Each method at each budget, with its rate chosen on validation data from as many as any other."""

from collections.abc import Callable
from typing import Any

import keras
from keras.optimizers import SGD, Adam

import tfgda
from federated.reproducing.studies import Outcome, Request, charts, images
from tfgda import optimizers, schedules
from tfgda.reports import figures
from tfgda.runs.keras_schedules import cosine, step

_BUDGETS = (0.05, 0.25, 1.0)
_STEPS, _FULL_STEPS, _BATCH_SIZE, _MOMENTUM = 2000, 8000, 128, 0.9
_CYCLIC, _CYCLES = "cosine, 3 to 8 bits", 8
_SGD_RATES, _ADAM_RATES = (0.02, 0.06, 0.18), (0.001, 0.003, 0.009)


def _sgd(schedule: Callable[[float, int], Any]) -> tuple[Any, tuple[float, ...]]:
    return lambda rate, steps: SGD(schedule(rate, steps), _MOMENTUM), _SGD_RATES


def _one_cycle(rate: float, steps: int) -> Any:
    momentum = schedules.OneCycle(0.85, steps, ends=0.95)
    return optimizers.UnifiedMomentum(schedules.OneCycle(rate, steps), momentum)


#: What makes the optimizer from a rate and the steps, and the rates to try.
_METHODS: dict[str, tuple[Any, tuple[float, ...]]] = {
    "constant": _sgd(lambda rate, _: rate),
    "step": _sgd(step),
    "cosine": _sgd(cosine),
    "REX": _sgd(schedules.REX),
    "OneCycle": (_one_cycle, _SGD_RATES),
    "DEMON": (lambda rate, steps: optimizers.DemonSGD(rate, total_steps=steps), _SGD_RATES),
    "constant, lookahead 1": (
        lambda rate, _: optimizers.UnifiedMomentum(rate, lookahead=1),
        _SGD_RATES,
    ),
    _CYCLIC: _sgd(cosine),
    "Adam, constant": (lambda rate, _: Adam(rate), _ADAM_RATES),
    "DEMON Adam": (
        lambda rate, steps: optimizers.DemonAdam(rate, total_steps=steps),
        tuple(rate / 10 for rate in _ADAM_RATES),
    ),
}


def _trained(data: images.Images, name: str, rate: float, steps: int, seed: int) -> keras.Model:
    model = data.network(seed)
    if name == _CYCLIC:
        model = tfgda.with_cyclic_precision(model, steps, cycles=_CYCLES)
    images.compile_(model, _METHODS[name][0](rate, steps))
    model.fit(*data.batches(steps, _BATCH_SIZE, seed), _BATCH_SIZE, shuffle=False, verbose=0)
    return model


def _row(data: images.Images, name: str, steps: int, seeds: int) -> dict[str, Any]:
    tried = {rate: _trained(data, name, rate, steps, 0) for rate in _METHODS[name][1]}
    rate = max(tried, key=lambda own: images.accuracy(tried[own], data.validation))
    models = [tried[rate], *(_trained(data, name, rate, steps, seed) for seed in range(1, seeds))]
    scores = [images.accuracy(model, data.test) for model in models]
    row: dict[str, Any] = {"rate": rate, **figures.estimate("test_accuracy", scores)}
    if name == _CYCLIC:
        kernels = sum(w.size for w in data.network(0).get_weights() if w.ndim == 2)
        row["bit_operations_over_8_bits"] = tfgda.bit_operations(models[0]) / (
            64 * kernels * steps * _BATCH_SIZE
        )
    return row


def run(request: Request) -> Outcome:
    data, whole = images.Images(request.data), _FULL_STEPS if request.is_full else _STEPS
    cells, rows = [["method", *(f"{budget:.0%} (rate)" for budget in _BUDGETS)]], []
    lines = {}
    for number, name in enumerate(_METHODS, 1):
        print(f"{number}/{len(_METHODS)}: {name}", flush=True)
        own = {b: _row(data, name, round(b * whole), request.seeds) for b in _BUDGETS}
        rows += [{"method": name, "budget": budget, **row} for budget, row in own.items()]
        texts = (f"{figures.percent(r, 'test_accuracy')} ({r['rate']:g})" for r in own.values())
        cells.append([name, *texts])
        lines[name] = {budget: row["test_accuracy"] for budget, row in own.items()}
    charts.accuracies(lines, _BUDGETS, "share of the budget", request.output_dir / "budgets.png")
    share = [row for row in rows if row["method"] == _CYCLIC][-1]["bit_operations_over_8_bits"]
    method = (
        f"The MLP; a whole budget is {whole:,} batches of {_BATCH_SIZE}. SGD has momentum "
        f"{_MOMENTUM}. Each cell's rate is the best of three on validation data, with the first "
        f"seed. Cyclic precision took {share:.0%} of the forward bit operations of constant 8 bits."
    )
    return Outcome(method, cells, rows)
