"""Who may do what. A token has a role and a prefix; a prefix may have grants."""

import os
import re
from collections.abc import Callable
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from tailrace.config.home import tailrace_home
from tailrace.errors import InvalidInput, TailraceError, did_you_mean
from tailrace.fs import RemotePath, parse_path
from tailrace.store.names import parse_bucket_name

T = TypeVar("T")

ROOT_PREFIX = "/"
HIDDEN_PROBLEM = "Its latest edit has a problem, which admins can see."
"""Shown to non-admins in place of a problem in an admin's file, because the real message may quote a secret."""


class Forbidden(TailraceError):
    """The token is valid, but does not allow the request."""


class NotFound(TailraceError):
    pass


class Conflict(TailraceError):
    """The request is valid, but conflicts with the current state."""


class WrongNode(TailraceError):
    """The request must be sent to another node of the cluster."""


class Overloaded(TailraceError):
    """Nothing was stored. The same request can be retried later."""


class Role(StrEnum):
    VIEWER = "viewer"
    EDITOR = "editor"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


class Caller(msgspec.Struct, frozen=True):
    name: str
    role: Role
    prefix: str = ROOT_PREFIX

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN

    def sees(self, name: str) -> bool:
        return covers(self.prefix, name)

    def check(self, role: Role, name: str | None = None) -> None:
        """Raise `Forbidden` unless the caller has the role and sees the name. The name need not exist."""
        if not self.role.includes(role):
            raise Forbidden(f"this takes the role {role}, and the token {self.name} has the role {self.role}.")
        if name is not None and not self.sees(name):
            raise Forbidden(f"{name} is not under {self.prefix}, the prefix of the token {self.name}.")


def covers(prefix: str, name: str) -> bool:
    """`/team` covers `/team` and `/team/web`, but not `/teammate`."""
    return prefix in (ROOT_PREFIX, name) or name.startswith(f"{prefix}/")


def parse_prefix(text: str) -> str:
    return text if text == ROOT_PREFIX else parse_bucket_name(text.removesuffix("/"))


class Grant(NamedTuple):
    """A permission for editors' buckets to reach beyond their sandbox, such as `network` or `path:/var/log`."""

    kind: str
    scope: str = ""

    def __str__(self) -> str:
        return f"{self.kind}:{self.scope}" if self.scope else self.kind

    def includes(self, needed: "Grant") -> bool:
        is_tree = self.kind in ("path", "write", "prefix", "archive")
        return self.kind == needed.kind and (
            covers(self.scope, needed.scope) if is_tree else self.scope == needed.scope
        )


def parse_grant(text: str) -> Grant:
    from tailrace.connectors.table import connector_grants  # too slow to load for every client command

    unscoped = ["network", *connector_grants(), "patterns", "limits"]
    kind, _, scope = text.partition(":")
    if kind in unscoped and not scope:
        return Grant(kind)
    if kind == "env" and re.fullmatch(r"[A-Za-z_]\w*", scope, re.ASCII):
        return Grant("env", scope)
    if kind == "prefix":
        return Grant("prefix", parse_prefix(scope))
    if kind == "archive" and isinstance(url := parse_path(scope), RemotePath):
        return Grant("archive", str(url).removesuffix("/"))
    if kind in ("path", "write") and scope.startswith("/") and "\0" not in scope:
        folder, home = Path(os.path.realpath(scope)), tailrace_home().resolve()
        if home.is_relative_to(folder) or folder.is_relative_to(home) or folder.is_relative_to("/proc"):
            raise ValueError(f'"{text}" would give away the tokens, the environment or the data of other buckets.')
        return Grant(kind, os.path.normpath(scope))
    kinds = [*unscoped, "path:/FOLDER", "write:/FOLDER", "env:NAME", "prefix:/NAME", "archive:URL"]
    hint = did_you_mean(text, kinds) or f" The grants are {', '.join(kinds)}."
    raise ValueError(f'"{text}" is not a grant.{hint}')


@lru_cache(1024)
def checked_name(text: str) -> str:
    return checked(parse_bucket_name, text)


def checked(parse: Callable[[str], T], text: str) -> T:
    """Parse the text, and raise `InvalidInput` in place of `ValueError`."""
    try:
        return parse(text)
    except ValueError as error:
        raise InvalidInput(str(error)) from None
