"""The secret that a cluster's nodes share.

ZooKeeper's password crosses the network in the clear, and its snapshots are plain files. The password is therefore only
derived from the key. A second derived key encrypts every value, so that outsiders can neither read nor forge one.
"""

import hmac
import os
import secrets
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tailrace.config.home import tailrace_home
from tailrace.errors import InvalidInput, TailraceError
from tailrace.fs.local import sync_file
from tailrace.records.formats import zstd

KEY_VARIABLE = "TAILRACE_CLUSTER_KEY"
_MIN_LENGTH = 32
_NONCE_BYTES = 12


class NotAuthentic(TailraceError):
    """A value was not encrypted with this cluster's key, or was encrypted for another path."""


class ClusterKey:
    def __init__(self, secret: bytes, source: str) -> None:
        self.source = source
        self.password = hmac.digest(secret, b"password", "sha256").hex()
        self._cipher = AESGCM(hmac.digest(secret, b"seal", "sha256"))

    def encrypt(self, location: str, value: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, zstd.compress(value), location.encode())

    def decrypt(self, location: str, encrypted: bytes) -> bytes:
        nonce, ciphertext = encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:]
        try:
            return zstd.decompress(self._cipher.decrypt(nonce, ciphertext, location.encode()))
        except (InvalidTag, ValueError):
            raise NotAuthentic(f"{location} in ZooKeeper was not written by a node of this cluster.") from None


def key_file() -> Path:
    return tailrace_home() / "cluster.key"


def find_key() -> ClusterKey | None:
    """Read the key from the environment or the key file. The variable is removed, so that scripts do not inherit it."""
    if secret := os.environ.pop(KEY_VARIABLE, ""):
        return _checked(os.fsencode(secret), f"${KEY_VARIABLE}")
    return _checked(key_file().read_bytes(), str(key_file())) if key_file().exists() else None


def make_key() -> ClusterKey:
    secret = secrets.token_urlsafe(_MIN_LENGTH).encode()
    with open(key_file(), "xb", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(secret + b"\n")
        sync_file(file.fileno())
    return ClusterKey(secret, str(key_file()))


def _checked(secret: bytes, source: str) -> ClusterKey:
    if len(secret.strip()) < _MIN_LENGTH:
        raise InvalidInput(
            f"{source}: a key has at least {_MIN_LENGTH} characters. Make one with: openssl rand -hex 32"
        )
    return ClusterKey(secret.strip(), source)
