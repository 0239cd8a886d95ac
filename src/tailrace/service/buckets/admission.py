"""Validates a bucket's document, and returns a version that is ready to run. Nothing is started or stored."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from tailrace.bucket.aleph2.scripting import unwrap, with_scripts
from tailrace.bucket.load import Bucket, load_bucket, load_buckets, load_node_settings
from tailrace.config.document import Document, parse_document
from tailrace.config.home import tailrace_home
from tailrace.errors import InvalidInput
from tailrace.harvest.sandbox import MAX_DISK_BYTES, Sandbox, sandbox_problem
from tailrace.pipeline.supervisor import prepare_scripts
from tailrace.service.access import Caller, Forbidden, Grant, Role
from tailrace.service.buckets.masking import Secrets
from tailrace.service.buckets.vetting import (
    Requirement,
    document_requirements,
    scripting_requirements,
    settings_requirements,
)
from tailrace.service.registry import Registry
from tailrace.store.names import parse_bucket_name
from tailrace.stream.engine.driver import Program
from tailrace.stream.engine.pool import WorkerPool


@dataclass
class BucketVersion:
    """A validated bucket with its compiled stream script, and the text that defines it."""

    bucket: Bucket
    program: Program | None
    text: str
    author: Caller | None = None
    """Who sent the document, or `None` for a file in the served folder."""

    @property
    def is_sandboxed(self) -> bool:
        return self.author is not None and not self.author.is_admin

    def is_open_to(self, caller: Caller) -> bool:
        """Whether the caller may see the secrets. Editors may see editors' documents, but not admins'."""
        return caller.is_admin or (self.is_sandboxed and caller.role.includes(Role.EDITOR))

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(self.bucket)

    @property
    def libraries(self) -> list[Path]:
        return [library for script in self.bucket.scripts for library in script.libraries]

    @property
    def dependencies(self) -> list[Path]:
        """The script files, tables and libraries that this version was built from."""
        stream = self.bucket.settings.stream
        paths = [stream.script_file, *(table.path for table in stream.tables.values())] if stream else []
        scripts = [script.source for script in self.bucket.scripts if isinstance(script.source, Path)]
        return [*filter(None, paths), *scripts, *self.libraries]

    def runs_like(self, other: "BucketVersion") -> bool:
        """Whether both versions behave the same, as when only a comment has changed."""
        return self._fingerprint == other._fingerprint

    def __post_init__(self) -> None:
        stream = self.program and (self.program.script.source, self.program.script.tables)
        scripts = [(script.source, script.sandbox) for script in self.bucket.scripts]
        self._fingerprint = self.bucket.as_json, stream, scripts, [path.stat().st_mtime_ns for path in self.libraries]


@dataclass(frozen=True)
class Admission:
    """Turns documents into versions. An editor's document is checked against the grants, and sandboxed."""

    registry: Registry
    pool: WorkerPool
    folder: Path | None
    """The served folder. Relative paths in admins' documents start there."""
    _parsing: dict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    """A token's documents are parsed one by one, or they could take all the threads that commits need."""

    async def load_file(self, document: Document, text: str, script: str | None = None) -> list[BucketVersion]:
        """Return the file's bucket, followed by one bucket for each job of an Aleph2 document.

        If `script` is given, it replaces the content of the bucket's `script_file`.
        """
        bucket, *jobs = await asyncio.to_thread(lambda: load_buckets(document, load_node_settings()))
        compiled = bucket
        if script is not None and (stream := bucket.settings.stream) and stream.script_file:
            stream = replace(stream, script=script, script_file=None)
            compiled = replace(bucket, settings=replace(bucket.settings, stream=stream))
        programs = await prepare_scripts([compiled, *jobs], self.pool)
        return [BucketVersion(each, program, text) for each, program in zip([bucket, *jobs], programs, strict=True)]

    async def load_text(self, name: str, text: str, author: Caller) -> BucketVersion:
        """Load a document that was sent to the API. Its problems name the bucket, since there is no file."""
        path = (self.folder or tailrace_home()) / "(sent)"
        try:
            async with self._parsing[author.name]:
                bucket = await asyncio.to_thread(self._load, name, text, path, author)
        except InvalidInput as error:
            renamed = (replace(each, file=name) if each.file == str(path) else each for each in error.problems)
            raise InvalidInput(*renamed) from None
        [program] = await prepare_scripts([bucket], self.pool)
        return BucketVersion(bucket, program, text, author)

    def _load(self, name: str, text: str, path: Path, author: Caller) -> Bucket:
        document = parse_document(text, path)
        if author.is_admin:
            bucket = load_bucket(document, load_node_settings(), default_name=name)
        else:
            bucket = self._load_sandboxed(name, document, author)
        if bucket.name != name:
            raise InvalidInput(document.problem(("full_name",), f"full_name is {bucket.name}, but this is {name}."))
        return replace(bucket, path=Path(name))

    def _load_sandboxed(self, name: str, document: Document, author: Caller) -> Bucket:
        grants = self.registry.grants_for(name)

        def require(requirements: Iterable[Requirement], within: Document) -> None:
            requirements = (each.outside(self.folder, tailrace_home().resolve()) for each in requirements)
            unmet = [each for each in requirements if not each.is_met(grants)]
            problems = (replace(within.problem(each.location, each.explain(name)), file=name) for each in unmet)
            if unmet:
                raise Forbidden("\n".join(map(str, problems)))

        expanded = document
        if isinstance(document.data, dict):
            inner = unwrap(document)
            require(scripting_requirements(inner.data), inner)
            expanded = with_scripts(inner)
        require(document_requirements(expanded.data), expanded)
        node = replace(load_node_settings(), working_dir=None)
        bucket = load_bucket(
            document, node, default_name=name, find_library=partial(self._find_library, author, grants)
        )
        require(settings_requirements(bucket.settings, author.prefix, self._is_editors), expanded)
        if bucket.scripts and (problem := sandbox_problem()):
            raise Forbidden(f"an editor's script runs only in the sandbox, and {problem}.")
        sandbox = self._sandbox(grants)
        return replace(bucket, scripts=tuple(replace(script, sandbox=sandbox) for script in bucket.scripts))

    def _is_editors(self, name: str) -> bool:
        added = self.registry.buckets.get(name)
        return added is not None and not added.author.is_admin

    def _find_library(self, author: Caller, grants: frozenset[Grant], written: str, folder: Path) -> Path:
        name = parse_bucket_name(written if written.startswith("/") else f"{author.prefix.removesuffix('/')}/{written}")
        if not author.sees(name) and not any(grant.includes(Grant("prefix", name)) for grant in grants):
            raise ValueError(f'the library "{name}" is not under {author.prefix}, so it needs the grant prefix:{name}')
        if not (path := self.registry.libraries.find(name)):
            raise ValueError(f'there is no library "{name}". Add it with: tailrace library add JAR --name {name}')
        return path

    def _sandbox(self, grants: frozenset[Grant]) -> Sandbox:
        names = sorted(grant.scope for grant in grants if grant.kind == "env")
        return Sandbox(
            has_network=Grant("network") in grants,
            readable=tuple(sorted(Path(grant.scope) for grant in grants if grant.kind == "path")),
            variables={name: os.environ[name] for name in names if name in os.environ},
            max_disk_bytes=None if Grant("limits") in grants else MAX_DISK_BYTES,
            hidden=(tailrace_home(), *filter(None, [self.folder])),
        )
