"""An invitation holds a site's key, the server's certificate, and the run's terms."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from federated.deployment import wire
from federated.deployment.flower import credentials
from federated.privacy import keys
from tfgda import files
from tfgda.errors import InputError, some
from tfgda.runs.folder import DEPLOYMENT, INVITATIONS

_FORMAT_VERSION = 1


class Invitation(NamedTuple):
    site: str
    address: str
    terms: dict[str, Any]
    certificate: str
    key: str

    @property
    def run(self) -> str:
        return wire.digest(json.dumps([self.certificate, self.terms], sort_keys=True).encode())[:16]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            if content.pop("format_version") > _FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer tfgda. Upgrade to join.")
            return cls(**content)
        except FileNotFoundError:
            raise InputError(
                f"There is no {path}. Ask the coordinator for your invitation."
            ) from None
        except InputError:
            raise
        except wire.DAMAGE as error:
            raise InputError(
                f"{path} is no invitation, or is damaged. Ask for it again."
            ) from error


def write_secret(path: Path, content: bytes) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with files.replacing(path) as partial:
        partial.touch(0o600)
        partial.write_bytes(content)


def _changes(was: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The flags that differ, as they were."""
    old, new = (
        {
            "sites": one["sites"],
            "address": one["address"],
            **one["terms"]["flags"],
            **one["terms"]["reading"],
        }
        for one in (was, now)
    )
    changed = ((name, old.get(name)) for name in old | new if old.get(name) != new.get(name))
    return [
        f"no --{name}" if v is None else f"--{name}={','.join(v) if isinstance(v, list) else v}"
        for name, v in changed
    ]


class Roster:
    """The sites that a run folder has invited. Its files last from one start to the next."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._own = folder, folder / DEPLOYMENT
        self.certificate = self._own / "certificate.pem"
        self._record = self._own / "server.json"

    @property
    def tls_key(self) -> Path:
        """It is kept with the user's other secrets, since a run folder gets passed around."""
        return keys.path_of(f"server-{wire.digest(self.certificate.read_bytes())}")

    def _public(self, site: str) -> Path:
        return self._own / "sites" / f"{site}.pub"

    def public_keys(self) -> dict[str, bytes]:
        return {path.stem: path.read_bytes() for path in (self._own / "sites").glob("[!.]*.pub")}

    def invite(
        self, sites: Sequence[str], address: str, host: str, terms: dict[str, Any], *, fixed: bool
    ) -> list[str]:
        """Writes the invitations that are missing or have other terms, and returns their sites.

        Once training has begun, the sites, the address and the terms are `fixed`.
        """
        now = json.loads(json.dumps({"sites": sites, "address": address, "terms": terms}))
        was = json.loads(self._record.read_bytes()) if self._record.exists() else {}
        if fixed and (changed := _changes(was, now)):
            raise InputError(
                f"The sites of {self._folder} began with {some(changed)}. "
                "Give that again, or a new --output_dir."
            )
        if was.get("address") != address or not (fixed or self.tls_key.exists()):
            self._void(self.public_keys())
            certificate = credentials.certificate(key := credentials.key_pair()[0], host)
            files.write_text(self.certificate, certificate.decode())
            write_secret(self.tls_key, key)
        if not self.tls_key.exists():
            raise InputError(
                f"The server's key is missing. Copy {self.tls_key} from where this run began."
            )
        self._void(
            one for one in self.public_keys() if one not in sites or was["terms"] != now["terms"]
        )
        files.write_text(self._record, json.dumps(now))
        new = [
            one for one in sites if not (self._public(one).exists() or self._revoked(one).exists())
        ]
        for site in new:
            self.renew(site)
        return new

    def _revoked(self, site: str) -> Path:
        return self._public(site).with_suffix(".revoked")

    def _void(self, sites: Iterable[str]) -> None:
        for site in sites:
            self._public(site).unlink(missing_ok=True)
            (self._folder / INVITATIONS / f"{site}.json").unlink(missing_ok=True)

    def _checked(self, site: str) -> dict[str, Any]:
        if not self._record.exists():
            raise InputError(f"{self._folder} has invited no sites. Give a server's --output_dir.")
        if site not in (record := json.loads(self._record.read_bytes()))["sites"]:
            raise InputError(
                f"{self._folder} has no site {site}. Give one of {some(record['sites'], 20)}."
            )
        return record

    def renew(self, site: str) -> Path:
        """With a new key, so that any earlier invitation is void."""
        record, (private, public) = self._checked(site), credentials.key_pair()
        own = record["address"], record["terms"], self.certificate.read_text(), private.decode()
        content = {"format_version": _FORMAT_VERSION, **Invitation(site, *own)._asdict()}
        path = self._folder / INVITATIONS / f"{site}.json"
        write_secret(path, json.dumps(content, indent=2).encode())
        write_secret(self._public(site), public)
        self._revoked(site).unlink(missing_ok=True)
        return path

    def revoke(self, site: str) -> None:
        self._checked(site)
        self._revoked(site).touch()
        self._void([site])
