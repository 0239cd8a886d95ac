"""Creates, checks and revokes tokens. Only hashes are stored; tokens are long and random, so those need no salt."""

import re
import secrets
from hashlib import sha256

from tailrace.clock import iso_time, now_ms
from tailrace.errors import InvalidInput, did_you_mean
from tailrace.service.access import ROOT_PREFIX, Caller
from tailrace.service.registry.key_value import KeyValueStore, StoredDocument


class Token(StoredDocument):
    caller: Caller
    digest: str
    created: str


class Tokens:
    def __init__(self, store: KeyValueStore[Token]) -> None:
        self._store = store
        self._callers: dict[str, Caller] = {}

    def create(self, caller: Caller) -> str:
        """Return the new token's secret, which is not stored."""
        if not re.fullmatch(r"[\w.@-]{1,64}", caller.name):
            raise InvalidInput(f'"{caller.name}" cannot name a token. Use up to 64 letters, digits and "._@-".')
        if caller.is_admin and caller.prefix != ROOT_PREFIX:
            raise InvalidInput("an admin's scripts can read everything, so no prefix would hold. Use --role editor.")
        if any(token.caller.name == caller.name for token in self.all()):
            raise InvalidInput(f"there is a token named {caller.name} already. Revoke it, or choose another name.")
        secret = f"tr_{secrets.token_urlsafe(32)}"
        self._store.put(_digest(secret), Token(caller, _digest(secret), iso_time(now_ms())))
        return secret

    def authenticate(self, secret: str) -> Caller | None:
        """Return the token's owner. Tokens never change, so after the first read only existence is checked."""
        if (digest := _digest(secret)) not in self._callers and (token := self._store.get(digest)):
            self._callers[digest] = token.caller
        return self._callers.get(digest) if self._store.has(digest) else None

    def all(self) -> list[Token]:
        return sorted(self._store.all(), key=lambda token: token.caller.name)

    def revoke(self, name: str) -> None:
        tokens = self.all()
        if name not in (names := [token.caller.name for token in tokens]):
            raise InvalidInput(f"there is no token named {name}.{did_you_mean(name, names)}")
        for token in tokens:
            if token.caller.name == name:
                self._store.remove(token.digest)


def _digest(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()
