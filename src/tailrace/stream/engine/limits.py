"""What the death of a worker means for the work that it had in hand."""

from dataclasses import dataclass, field

from tailrace.config.values import format_duration
from tailrace.errors import TailraceError
from tailrace.stream.engine.workers.handle import WorkerLost
from tailrace.stream.engine.workers.wire import BETWEEN_STEPS, Verdict
from tailrace.stream.script.definition import Script
from tailrace.stream.settings import StreamSettings

MOST_UNEXPLAINED_DEATHS = 3

_MEMORY_ADVICE = " Raise memory_limit, as with --memory-limit 4GB, or keep less state with ttl or max_keys."


def cause_of(loss: WorkerLost, settings: StreamSettings) -> str:
    if loss.verdict == Verdict.TOO_SLOW:
        return f"it ran for over {format_duration(settings.cpu_limit)} of processor time (cpu_limit)"
    if _ran_out_of_memory(loss):
        return f"it needed over {settings.memory_limit >> 20} MB of memory (memory_limit)"
    return "its worker was killed or could not start"


def _ran_out_of_memory(loss: WorkerLost) -> bool:
    """V8 aborts, which leaves no verdict, when an allocation fails."""
    has_aborted = loss.verdict == Verdict.NONE and loss.step != BETWEEN_STEPS
    return has_aborted or loss.verdict in (Verdict.FULL, Verdict.TOO_GREEDY)


@dataclass
class Blame:
    """The deaths that one event has seen."""

    skipped: list[tuple[int, str]] = field(default_factory=list)
    """The steps to leave out when the event is tried again, each with the cause of its reject."""
    _unexplained: list[int] = field(default_factory=list)

    def note(self, loss: WorkerLost, script: Script) -> None:
        """Raises if there is no step to blame, and trying again has not helped."""
        if not loss.was_running:
            return
        cause = cause_of(loss, script.settings)
        # With no verdict, V8 has aborted or someone has killed the worker. Only the first happens twice at one step.
        is_guilty = loss.verdict in (Verdict.TOO_SLOW, Verdict.TOO_GREEDY) or (
            loss.verdict == Verdict.NONE and loss.step in self._unexplained
        )
        if is_guilty and loss.step != BETWEEN_STEPS and loss.step not in dict(self.skipped):
            self.skipped.append((loss.step, f"{script.name}: the script was stopped: {cause}"))
            self._unexplained.clear()
            return
        self._unexplained.append(loss.step)
        if len(self._unexplained) >= MOST_UNEXPLAINED_DEATHS:
            advice = _MEMORY_ADVICE if _ran_out_of_memory(loss) else ""
            raise TailraceError(f"{script.name}: the stream cannot go on: {cause}.{advice} What was committed is safe.")
