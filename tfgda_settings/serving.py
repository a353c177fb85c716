"""The settings of a server, besides those that it shares with a simulation."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any, Self

from tfgda_settings.declaring import Settings, setting
from tfgda_settings.errors import InputError
from tfgda_settings.federate import Federate
from tfgda_settings.federate_checks import MOST_NAMED
from tfgda_settings.values import Values

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:]+)\]|([A-Za-z0-9.-]+)):(\d{1,5})")
RAREST_CATEGORY = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Serving(Settings):
    name = "server"

    sites: tuple[str, ...] = setting((), "The names of those to invite, with commas between.")
    address: str = setting("127.0.0.1:9092", "HOST:PORT at which the sites reach this machine.")
    listen: str | None = setting(None, "This machine's own address. Unset: the host of --address.")
    deadline: float = setting(600.0, "The seconds that a site has for a round.", sign="above")
    quorum: int | None = setting(
        None, "The fewest sites that make a round. Unset: a majority of it.", sign="above"
    )

    @property
    def host_and_port(self) -> tuple[str, int]:
        match = _ADDRESS.fullmatch(self.address)
        if not match or not 0 < int(match[3]) < 2**16 or match[2] == "0.0.0.0":
            raise InputError(
                f"--address={self.address} is no HOST:PORT that sites can reach. "
                "Give one like server.example.org:9092."
            )
        return match[1] or match[2], int(match[3])

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        values = Values.of(cls, cls.converted(given))
        values.split_at_commas("sites")
        sites = values["sites"]
        if not 0 < len(sites) <= MOST_NAMED:
            raise InputError(f"Name from 1 to {MOST_NAMED} sites, as in --sites=north,south.")
        for site in (one for one in sites if not re.fullmatch(r"\w[\w.-]{0,79}", one)):
            raise InputError(
                f"The site {site!r} names a file. Use letters, digits, dots and dashes."
            )
        if len({site.casefold() for site in sites}) < len(sites):
            raise InputError("A site is named twice in --sites. Give each its own name.")
        for name in ("deadline", "quorum"):
            if values[name] is not None and not 0 < values[name] < math.inf:
                raise InputError(f"--{name} must be above 0, got {values[name]}.")
        serving = cls(**values)
        serving.host_and_port  # noqa: B018
        return serving

    @classmethod
    def with_run(cls, given: Mapping[str, Any]) -> tuple[Self, Federate]:
        """From its own settings and those of `tfgda-federate` together."""
        own = cls.read({name: value for name, value in given.items() if name in cls.declared()})
        others = {
            name: v for name, v in given.items() if name not in cls.declared() and v is not None
        }
        if "output_dir" not in others:
            raise InputError(
                "A server needs an --output_dir, for its invitations and to resume from."
            )
        return own, Federate.read({"rarest_category": RAREST_CATEGORY} | others)
