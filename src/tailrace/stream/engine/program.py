"""Turning settings into a program: the script and its tables are read, and the script is tried in a worker."""

import asyncio
import re
from dataclasses import dataclass, field

import msgspec

from tailrace.config.document import read_text
from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.stream.engine.limits import MOST_UNEXPLAINED_DEATHS, cause_of
from tailrace.stream.engine.pool import WorkerPool
from tailrace.stream.engine.tables import NO_ROWS, read_table
from tailrace.stream.engine.workers.handle import WorkerLost
from tailrace.stream.engine.workers.wire import Verdict
from tailrace.stream.script.definition import Script
from tailrace.stream.settings import StreamSettings


@dataclass(frozen=True)
class Program:
    script: Script
    names: tuple[str, ...]
    """The words of the script, whose letter case a table's header is read in."""
    notes: list[str] = field(default_factory=list)
    """What the log should say once. The first pump takes these."""

    @property
    def has_map(self) -> bool:
        return self.script.traits.has_map

    @property
    def keeps_globals(self) -> bool:
        """Whether the script may keep something in its globals, which last only as long as one call of `pump`."""
        return self.script.traits.changes_globals


async def prepare(settings: StreamSettings, pool: WorkerPool, *, name: str, first_line: int = 1) -> Program:
    """Raises `InvalidInput` for a script that cannot run. `name` and `first_line` say where an inline one stands."""
    from tailrace.stream.script.analysis import Analysis

    source = settings.script or ""
    if settings.script_file:
        source, name, first_line = read_text(settings.script_file), str(settings.script_file), 1
    names = _names_in(source)
    problems, tables = Problems(), {}
    for table_name, table in settings.tables.items():
        with problems.gathering():
            tables[table_name] = await asyncio.to_thread(read_table, table, names)
    problems.raise_any()
    script = Script(source, name, first_line, settings, tables)
    analysis = Analysis(script)
    analysis.check_text()
    kinds, notes = await _examine(script, analysis.global_names, pool)
    traits = analysis.traits(kinds)
    notes += [f"{settings.tables[table].path} has no rows." for table, rows in tables.items() if rows == NO_ROWS]
    if traits.one_worker_because:
        warning = " The script's own globals do not outlast a restart; a key's state does."
        notes.append(f"{name} runs on one worker, because {traits.one_worker_because}.{warning}")
    return Program(msgspec.structs.replace(script, traits=traits), names, notes)


async def _examine(script: Script, names: list[str], pool: WorkerPool) -> tuple[dict[str, str | None], list[str]]:
    for tries_left in reversed(range(MOST_UNEXPLAINED_DEATHS)):
        worker = await pool.lease()
        try:
            kinds, notes = await worker.ask("examine", script, names)
            break
        except WorkerLost as loss:
            if loss.verdict != Verdict.NONE or not tries_left:
                message = f"the script cannot be loaded: {cause_of(loss, script.settings)}."
                raise InvalidInput(Problem(message, script.name)) from None
        finally:
            pool.release(worker)
    return kinds, notes


def _names_in(source: str) -> tuple[str, ...]:
    """Whatever may name a field: the words outside comments, in the spelling of `.name` if there is one."""
    code = re.sub(r"(?m)(?:^|\s)//.*$|/\*(?s:.*?)\*/", " ", source)
    fields = re.findall(r"\.(\w+)", code) + re.findall(r"""\[["']([^"'\n]+)["']\]""", code)
    spellings = {field.casefold(): field for field in reversed(fields)}
    others = (word for word in re.findall(r"\w+", code) if word.casefold() not in spellings)
    return (*spellings.values(), *dict.fromkeys(others))
