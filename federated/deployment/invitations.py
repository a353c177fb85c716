"""An invitation holds a site's key, the server's certificate, and the run's terms."""

import json
from collections.abc import Mapping, Sequence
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
        return name_of_run(self.certificate, self.terms)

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


def name_of_run(certificate: str, terms: Mapping[str, Any]) -> str:
    return wire.digest(json.dumps([certificate, terms], sort_keys=True).encode())[:16]


def write_secret(path: Path, content: bytes) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with files.replacing(path) as partial:
        partial.touch(0o600)
        partial.write_bytes(content)


class Roster:
    """The sites that a run folder has invited. Its files last from one start to the next."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._own = folder, folder / DEPLOYMENT
        self.certificate = self._own / "certificate.pem"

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
    ) -> str:
        """Writes the invitations that are missing or have other terms. Returns the run's name.

        Once training has begun, the terms are `fixed`.
        """
        record, lasting = self._own / "server.json", {"sites": list(sites), "address": address}
        if not record.exists():
            certificate = credentials.certificate(key := credentials.key_pair()[0], host)
            files.write_text(self.certificate, certificate.decode())
            write_secret(self.tls_key, key)
            files.write_text(record, json.dumps(lasting))
        for name, value in json.loads(record.read_bytes()).items():
            if value != lasting[name]:
                was = ",".join(value) if name == "sites" else value
                raise InputError(
                    f"{self._folder} has --{name}={was}. Give that, or a new --output_dir."
                )
        if not self.tls_key.exists():
            raise InputError(
                f"The server's key is missing. Copy {self.tls_key} from where this run began."
            )
        text, noted = self.certificate.read_text(), self._own / "run.txt"
        run = name_of_run(text, terms)
        if fixed and noted.read_text() != run:
            raise InputError(
                f"The sites of {self._folder} accepted other flags. Give "
                f"--flagfile={self._folder}/flags.txt, or a new --output_dir."
            )
        for site in (
            one for one in sites if not self._public(one).with_suffix(".revoked").exists()
        ):
            if not (self._public(site).exists() and noted.exists() and noted.read_text() == run):
                self._issue(Invitation(site, address, terms, text, ""))
        files.write_text(noted, run)
        return run

    def _issue(self, invitation: Invitation) -> None:
        """With a new key, so that an invitation to other terms is void."""
        private, public = credentials.key_pair()
        content = {
            "format_version": _FORMAT_VERSION,
            **invitation._asdict(),
            "key": private.decode(),
        }
        path = self._folder / INVITATIONS / f"{invitation.site}.json"
        write_secret(path, json.dumps(content, indent=2).encode())
        write_secret(self._public(invitation.site), public)

    def revoke(self, site: str) -> None:
        if site not in (known := self.public_keys()):
            invited = (
                f"Its sites are {some(sorted(known), 20)}"
                if known
                else "Give a server's --output_dir"
            )
            raise InputError(f"{self._folder} has no site {site}. {invited}.")
        self._public(site).rename(self._public(site).with_suffix(".revoked"))
        (self._folder / INVITATIONS / f"{site}.json").unlink(missing_ok=True)
