"""Globals, helpers, tables and params that a script uses and that do not exist."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tree_sitter import Node

from tailrace.errors import did_you_mean
from tailrace.stream.script import aleph2
from tailrace.stream.script.checks.subject import MissingNames, Mistake, NamePath, Subject, misspelled
from tailrace.stream.script.flow import function_name, is_tested, members, needs_value, operator, references
from tailrace.stream.script.syntax import access_of, accessed_name, is_assigned, is_called, parent, text

_NAMESPACES = ("parse", "tables", "console")
_NOT_IN_THE_SANDBOX = {"require", "process", "fetch", "setTimeout", "setInterval", "Promise", "Buffer", "load"}
_MAX_DEPTH = 6


class _Read(NamedTuple):
    place: Node
    references: list[Node]


class NameCheck:
    """Collects the `paths` that a script reads. A worker then says which are missing, and `mistakes` judges those."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._reads = defaultdict[NamePath, list[_Read]](list)
        syntax = subject.syntax
        own = {*syntax.globals, *map(text, filter(_creates_global, syntax.global_uses)), "arguments", "globalThis"}
        # Outside strict mode, a function that is declared in a block is also visible after the block.
        own |= {function_name(node) or "" for node in syntax.nodes if node.type == "function_declaration"}
        own |= aleph2.late_globals(subject.settings)
        for use in syntax.global_uses:
            if text(use) not in own and "\\" not in text(use):
                self._follow((text(use),), _Read(use, list(references(use, syntax))))

    @property
    def paths(self) -> list[NamePath]:
        return list(self._reads)

    def mistakes(self, missing: MissingNames) -> Iterator[Mistake]:
        subject = self._subject
        for path, reads in self._reads.items():
            is_settled = subject.has_all_settings or path[0] not in ("params", "tables")
            if path in missing and is_settled:
                yield from self._missing(path, reads, missing[path])
            elif len(path) == 2 and path[0] == "tables":
                yield from self._indexed_table(path[1], reads)

    def _follow(self, path: NamePath, read: _Read) -> None:
        self._reads[path].append(read)
        for reference in read.references if len(path) < _MAX_DEPTH else ():
            for name, place, onward in members(reference, self._subject.syntax):
                self._follow((*path, name), _Read(place, onward))

    def _missing(self, path: NamePath, reads: list[_Read], known: Sequence[str]) -> Iterator[Mistake]:
        subject, root = self._subject, path[0]
        if path[-1] in subject.assigned_members and root not in (*_NAMESPACES, "params"):
            return
        if len(path) == 1:
            is_optional = self._may_define_globals() or any(operator(parent(read.place)) == "typeof" for read in reads)
            wrong = [] if is_optional else [read for read in reads if read.place in subject.live]
        elif any(is_tested(reference) for read in reads for reference in read.references):
            wrong = []
        else:
            unread = [name for name in known if (*path[:-1], name) not in self._reads]
            is_never_optional = root in _NAMESPACES or (root == "params" and misspelled(path[-1], unread))
            wrong = [
                read
                for read in reads
                if any(each in subject.live and (is_never_optional or needs_value(each)) for each in read.references)
            ]
        if wrong:
            yield Mistake(wrong[0].place, self._message(path, known))

    def _may_define_globals(self) -> bool:
        """Whether the script may add globals while it runs, or use an object's members as if they were globals."""
        return any(
            node.type == "with" or (node.type == "this" and not _is_named_access(node))
            for node in self._subject.syntax.nodes
        ) or any(text(use) == "globalThis" and not _is_named_access(use) for use in self._subject.syntax.global_uses)

    def _message(self, path: NamePath, known: Sequence[str]) -> str:
        *owners, name = path
        owner, whole = ".".join(owners), ".".join(path)
        if not owners:
            return f'"{name}" is not defined.{self._advice_on_global(name, known)}'
        hint = did_you_mean(name, known)
        if path[0] == "params":
            advice = f" Set it in params or with --param, or give it a default: {whole} ?? VALUE."
            return f"{whole} is not set.{hint or advice}"
        if owner == "tables":
            advice = f" Add it to tables, or give --table {name}=FILE:KEY."
            return f'there is no table "{name}".{hint or advice}'
        if path[0] in _NAMESPACES and not hint:
            hint = f" {owner} has {', '.join(known)}."
        return f"there is no {whole}.{hint}"

    def _advice_on_global(self, name: str, known: Sequence[str]) -> str:
        settings = self._subject.settings
        if name == "window":
            return " The window is the third argument of checkEmit(mapKey, state, window)."
        if name in _NOT_IN_THE_SANDBOX:
            return " A script has no modules, files, network, processes or timers."
        for owner, names in (("params", settings.params), ("tables", settings.tables)):
            if name in names:
                return f" Write {owner}.{name}."
        declared = self._subject.syntax.declared_names
        if name in declared:
            return " It is declared in another function or block, and is visible only there."
        return did_you_mean(name, [*known, *declared]) or " Declare it, or correct its spelling."

    def _indexed_table(self, name: str, reads: list[_Read]) -> Iterator[Mistake]:
        for access in filter(None, (access_of(reference) for read in reads for reference in read.references)):
            if accessed_name(access) is None and not is_called(access) and access in self._subject.live:
                yield Mistake(access, f"a table cannot be indexed with [ ]. Write tables.{name}.get(key).")


def _creates_global(use: Node) -> bool:
    """`count = 0` creates a global that was not declared, but `count++` and `count += 1` fail."""
    return is_assigned(use) and parent(use).type not in ("update_expression", "augmented_assignment_expression")


def _is_named_access(node: Node) -> bool:
    access = access_of(node)
    return access is not None and accessed_name(access) is not None
