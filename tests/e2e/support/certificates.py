"""Authorities of a test's own, and their certificates as PEM files."""

import hashlib
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)


class Identity(NamedTuple):
    certificate: str
    key: str
    key_sha256: bytes


class Authority:
    def __init__(self, folder, name):
        self._folder = folder
        self._name = name
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.file = self._sign(name, self._key, x509.BasicConstraints(ca=True, path_length=0))

    def issue(self, name, *other_names):
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName(map(x509.DNSName, [name, *other_names]))
        certificate = self._sign(name, key, names)
        file = self._folder / f"{self._name}-{name}.key"
        file.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        file.chmod(0o600)
        public = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return Identity(certificate, str(file), hashlib.sha256(public).digest())

    def _sign(self, name, key, extension):
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string(f"CN={self._name}"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
            .sign(self._key, hashes.SHA256())
        )
        file = self._folder / f"{self._name}-{name}.pem"
        file.write_bytes(certificate.public_bytes(Encoding.PEM))
        return str(file)
