"""What the settings of a federation and of a fine-tuning share."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from tfgda_settings import defaults, dotted, parts, records
from tfgda_settings.declaring import Settings, setting
from tfgda_settings.errors import InputError
from tfgda_settings.values import Values

OPTIMIZERS = {
    **{
        name.lower(): f"keras.optimizers:{name}"
        for name in ("SGD", "Adam", "AdamW", "Adagrad", "RMSprop", "Lion")
    },
    "radam": "tfgda.optimizers:RAdam",
    "yogi": "tfgda.optimizers:Yogi",
    "unified_momentum": "tfgda.optimizers:UnifiedMomentum",
    "demon_sgd": "tfgda.optimizers:DemonSGD",
    "demon_adam": "tfgda.optimizers:DemonAdam",
}
SCHEDULES = {
    "rex": "tfgda.schedules:REX",
    "one_cycle": "tfgda.schedules:OneCycle",
    **{name: f"tfgda.runs.keras_schedules:{name}" for name in ("cosine", "linear", "step")},
}
QUANTIZATIONS = {"cyclic_precision": "tfgda:with_cyclic_precision"}

#: Hears the share of a run that is done and its validation scores. True stops the run.
Watch = Callable[[float, Mapping[str, float]], bool]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training(Settings):
    #: The setting whose values are compared.
    contender: ClassVar[str]

    schedule: parts.Part | None = setting(
        None,
        f"Of the learning rate over the run: {', '.join(SCHEDULES)} or constant.",
        known=SCHEDULES,
    )
    quantization: parts.Part | None = setting(
        None,
        "Train at a simulated low precision, as in 'cyclic_precision(min_bits=3,max_bits=8)'.",
        known=QUANTIZATIONS,
    )
    seed: int = setting(0, "Of the new weights, and of all that is drawn.", sign="at least")
    seeds: int = setting(
        1, "How many times to repeat the run, with seeds from --seed on.", sign="above"
    )
    output_dir: Path = setting(None, "A new folder, or one to resume. Unset: runs/DATE-TIME.")
    checkpoint_freq: int | None = setting(
        None, "The rounds or steps between checkpoints. Unset: by their cost.", sign="above"
    )
    log_to: tuple[str, ...] = setting((), "Where else the metrics go.", "tensorboard", "mlflow")
    default: defaults.Defaults = setting(
        (),
        "NAME=VALUE for a setting that no other gives, as in adabest.mu=0.02. flags.txt has these, "
        "so that a later release repeats the run.",
    )
    callbacks: Any = None  # Python's: a list, or a function from a run's folder to one
    watch: Watch | None = None  # a search's. A watched run is scored on validation data alone

    @classmethod
    def read(cls, given: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> Self:
        """Defaults are those of any run in the folder, or else the `inherited` ones."""
        given = dotted.applied(cls, cls.converted(given))
        values, declared, saved = Values.of(cls, given), cls.declared(), {}
        folder = values["output_dir"]
        if folder and (record := Path(folder).expanduser() / records.RUN).exists():
            saved = records.read(record, cls.name)["defaults"]
        own = defaults.parse(values.pop("default"), declared, records.defaults_of_0_1_0(cls.name))
        default = defaults.Defaults({**(inherited or {}), **saved}, own)
        for name in (name for name in declared if name not in (*given, "default")):
            if (value := values[name]) not in (None, ()):
                kept = default(name, list(value) if isinstance(value, tuple) else value)
                values[name] = tuple(kept) if isinstance(kept, list) else kept
        values["default"] = default
        values.check(cls)
        cls._settle(values)
        _read_spanning(values)
        return cls(**values)

    @classmethod
    def _settle(cls, values: Values) -> None:
        raise NotImplementedError

    def lines(self) -> list[str]:
        # A flag with a value stands as itself, and one that lost its own default does not apply.
        declared = self.declared()
        said = [n for n, value in self.items() if (value, declared[n].default) != (None, None)]
        unsaid = {name: v for name, v in self.default.constants.items() if name not in said}
        return super().lines() + defaults.lines(unsaid)


def _read_spanning(values: Values) -> None:
    for name, known in (("schedule", SCHEDULES), ("quantization", QUANTIZATIONS)):
        part = parts.optional(name, values, known, own=name == "schedule", off="constant")
        if part and "total_steps" in part.settings:
            raise InputError(f"--{name} spans the run, whose length sets total_steps. Drop it.")
        if part and part.settings.keys() & {"rate", "initial_learning_rate", "middle"}:
            raise InputError(f"--{name} takes its rate from --learning_rate. Set it there.")
        values[name] = part


def needs_length(optimizer: parts.Part | None) -> bool:
    if optimizer is None or "total_steps" in optimizer.settings:
        return False
    return "total_steps" in inspect.signature(optimizer.find()).parameters


def length_of(optimizer: parts.Part, total_steps: int) -> dict[str, int]:
    """The keyword for an optimizer such as DEMON."""
    return {"total_steps": total_steps} if needs_length(optimizer) else {}
