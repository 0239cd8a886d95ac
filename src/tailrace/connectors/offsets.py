"""The names under which connectors keep their positions."""

from hashlib import blake2b


def mark_name(prefix: str, *identity: str) -> str:
    """What identifies a connector may hold a password, so the name has only a digest of it."""
    digest = blake2b("\0".join(identity).encode(errors="replace"), digest_size=8)
    return f"{prefix}/{digest.hexdigest()}"
