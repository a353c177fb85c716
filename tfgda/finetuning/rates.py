"""The learning rates of a command that gives none."""

import dataclasses
from typing import Any

from tfgda.finetuning.task import Task
from tfgda.finetuning.trial import Trial
from tfgda.optimizers.groups import ADAPTER_RATE, usual_backbone_rate
from tfgda.transfer.rates import Rates
from tfgda_settings import Finetune, recipes

# Below this, too few are held out for the probe to be safer than the defaults.
_FEWEST_EXAMPLES = 200
_FLAGS = ("head_learning_rate", "learning_rate")
_PROBED = (("head_learning_rate", "learning_rate"), ("head_learning_rate", None))


def with_usual_rate(options: Finetune, task: Task) -> Finetune:
    """The one that suits the backbone, if a method needs it. `auto` finds its own."""
    named = (part for part in options.method if part.name != recipes.AUTO)
    needed = any("learning_rate" in recipes.rate_settings(part) for part in named)
    if options.learning_rate is not None or not needed:
        return options
    usual = ADAPTER_RATE if options.lora else usual_backbone_rate(task.pretrained)
    return dataclasses.replace(
        options, learning_rate=options.default.derived("learning_rate", usual)
    )


def _are_open(options: Finetune, task: Task) -> bool:
    """Not beside another method, since a comparison would then favour the one that was tuned."""
    (part, *others), method = options.method, recipes.ALONE.recipe(options.method[0])
    given = options.given & set(_FLAGS) or method.learning_rate or method.warmup
    # The probe takes its time, and knows only classes of examples that have one shape.
    suits = task.targets.task == "multiclass" and not (task.has_texts or options.time_limit)
    is_probed = part.name != recipes.AUTO and recipes.rate_settings(part) in _PROBED
    return suits and is_probed and not (given or others)


def settle(options: Finetune, task: Task) -> tuple[Finetune, Rates | None]:
    """The options with their rates, and any probe that found them."""
    if not _are_open(options, task) or len(task.splits.train.y) < _FEWEST_EXAMPLES:
        return options, None
    names, found = [name for name in _FLAGS if getattr(options, name) is not None], None
    rates: dict[str, Any] = {name: options.default.kept(f"probed_{name}") for name in names}
    if None in rates.values():
        print(
            "Probing for learning rates, which can take as long as a short run. "
            "--learning_rate skips it.",
            flush=True,
        )
        found = Trial(options, task).find_rates()
        rates = dict(zip(names, (found.head, found.backbone), strict=False))
    rates = {name: options.default.derived(f"probed_{name}", rate) for name, rate in rates.items()}
    print("Using", *(f"--{name}={rate:g}" for name, rate in rates.items()), flush=True)
    return dataclasses.replace(options, **rates), found
