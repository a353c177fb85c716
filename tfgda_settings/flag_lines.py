"""Settings as absl flags."""

from collections.abc import Sequence
from typing import Any

from absl import flags

from tfgda_settings.declaring import Settings
from tfgda_settings.errors import InputError

_DEFINE: dict[tuple[type, bool], Any] = {
    (bool, False): flags.DEFINE_bool,
    (int, False): flags.DEFINE_integer,
    (float, False): flags.DEFINE_float,
    (float, True): flags.DEFINE_multi_float,
}


def define(kind: type[Settings], into: flags.FlagValues = flags.FLAGS) -> None:
    for name, one in kind.declared().items():
        default = list(one.default) if isinstance(one.default, tuple) else one.default
        text = one.help.removesuffix(".") if one.many else one.help  # absl goes on after it
        if one.choices:
            make: Any = flags.DEFINE_multi_enum if one.many else flags.DEFINE_enum
            make(name, default, one.choices, text, flag_values=into)
        else:
            usual = flags.DEFINE_multi_string if one.many else flags.DEFINE_string
            _DEFINE.get((one.kind, one.many), usual)(name, default, text, flag_values=into)


def given(names: Sequence[str], parsed: flags.FlagValues = flags.FLAGS) -> dict[str, Any]:
    """Those of the flags that the user set."""
    return {name: parsed[name].value for name in names if parsed[name].present}


def parse(kind: type[Settings], arguments: Sequence[str]) -> dict[str, Any]:
    """The settings that the `arguments` give, also those of parts, such as --adabest.beta=0.9."""
    pairs = {one: one.removeprefix("--").partition("=") for one in arguments}
    dotted = {one: pair for one, pair in pairs.items() if one[:2] == "--" and "." in pair[0]}
    define(kind, own := flags.FlagValues())
    try:
        words = own([kind.name, *(one for one in arguments if one not in dotted)])[1:]
    except flags.Error as error:
        raise InputError(f"{error}. See tfgda-{kind.name} --helpshort.") from error
    if words:
        raise InputError(f"Unexpected argument {words[0]!r}. Write flags as --name=value.")
    return given(list(kind.declared()), own) | {name: v for name, _, v in dotted.values()}
