"""The server's certificate and the sites' keys."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from flwr.supercore.primitives import asymmetric

_VALID = datetime.timedelta(days=3650)


def key_pair() -> tuple[bytes, bytes]:
    """The private and the public one, as PEM."""
    private, public = asymmetric.generate_key_pairs()
    return asymmetric.private_key_to_bytes(private), asymmetric.public_key_to_bytes(public)


def certificate(private_key: bytes, host: str) -> bytes:
    """Signed by itself. A site trusts this one, which is in its invitation, and no other."""
    key, now = asymmetric.bytes_to_private_key(private_key), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "tfgda-server")])
    try:
        address: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        address = x509.DNSName(host)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - _VALID, now + _VALID
    ).add_extension(x509.SubjectAlternativeName([address]), critical=False)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
