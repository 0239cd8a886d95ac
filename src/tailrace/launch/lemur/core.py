"""The `lemur.core` namespace: the functions that job definitions call, under Lemur's names."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import takewhile
from typing import Any, get_args

from tailrace.errors import InvalidInput, did_you_mean
from tailrace.launch.job.definition import Command, JobDefinition, Option, Settings, ValueOf, read_command_line
from tailrace.launch.job.validators import Validator, check_options, check_remaining
from tailrace.launch.job.values import Keyword, Setting, SettingsMap, SourceLocation, as_list, flatten, is_set, to_text
from tailrace.launch.launcher import FireHandler
from tailrace.launch.lemur.emr import STAGES, EmrFunctions
from tailrace.launch.lemur.libraries import diff_test_data, key_value_pairs, quit_job
from tailrace.launch.planner.layers import Layers
from tailrace.launch.planner.options import Options

_BUILT_IN_DEFAULTS = ("num-instances", "master-instance-type", "slave-instance-type", "enable-debugging?")


class CoreFunctions:
    def __init__(
        self,
        definition: JobDefinition,
        handler: FireHandler,
        current_location: Callable[[], SourceLocation],
        require: Callable[[Iterable[Any], bool], None],
    ) -> None:
        self._definition = definition
        self._handler = handler
        self._location = current_location
        self._require = require
        self._context = {
            "command": definition.command,
            "jobdef-path": str(definition.path),
            "raw-args": definition.argv,
        }
        self.emr = EmrFunctions(handler, self._context)
        self.declarations = {"defcluster": self._cluster, "defstep": self._step}

    def functions(self) -> dict[str, Callable[..., Any]]:
        definition = self._definition
        return {
            **{f"{name}?": partial(definition.command.__eq__, name) for name in get_args(Command)},
            "use-base": lambda *specs: self._require(specs, True),
            "use": lambda *specs: self._require(specs, True),
            "require": lambda *specs: self._require(specs, False),
            "update-base": self._update_base,
            "catch-args": self._catch_args,
            "cluster*": partial(self._declare, self._cluster),
            "step*": partial(self._declare, self._step),
            "add-profiles": lambda *names: definition.add_profiles(flatten(list(names))),
            "profile?": lambda name: name if name in definition.profiles else None,
            "add-validators": lambda *items: definition.validators.extend(_enabled(items)),
            "add-hooks": lambda *items: definition.hooks.extend(_enabled(items)),
            "clear-validators": definition.validators.clear,
            "clear-hooks": definition.hooks.clear,
            "val-opts": self._val_opts,
            "val-remaining": self._val_remaining,
            "mk-validator": self._mk_validator,
            "diff-test-data": diff_test_data,
            "eoval": ValueOf,
            "cli-opt": self._cli_opt,
            "extract-cl-args": _extract_cl_args,
            "evaluating-step": lambda cluster, step: Options(Layers(definition).merged(cluster or {}, step or {})),
            "context-get": self._context_get,
            "context-set": self._context.__setitem__,
            "fire!": self._fire,
            "wait": self._wait,
            "wait-on-step": self.emr.wait_for_step,
            "debug-step-config": lambda: None,
            "quit": quit_job,
        }

    def _cluster(self, symbol: str, settings: list[Setting], location: SourceLocation) -> SettingsMap:
        return self._definition.add_cluster(symbol.removesuffix("-cluster"), settings, location)

    def _step(self, symbol: str, settings: list[Setting], location: SourceLocation) -> SettingsMap:
        return self._definition.add_step(symbol.removesuffix("-step"), settings, location, as_lemur=True)

    def _declare(
        self, declare: Callable[[str, list[Setting], SourceLocation], SettingsMap], symbol: str, *items: Any
    ) -> SettingsMap:
        """What `defcluster` and `defstep` expand to inside other code."""
        return declare(symbol, [Setting(*pair, self._location()) for pair in key_value_pairs(items)], self._location())

    def _update_base(self, settings: Any) -> None:
        if not isinstance(settings, Mapping):
            raise self._error("update-base takes one map.")
        self._definition.bases.append(settings)

    def _catch_args(self, *items: Any) -> None:
        pairs = key_value_pairs([item for item in items if not isinstance(item, list)])
        for spec in [*(item for item in items if isinstance(item, list)), *pairs]:
            if not 1 <= len(spec) <= 3 or not isinstance(spec[0], str):
                raise self._error(f'catch-args takes :name "help" or [:name "help" default], not {to_text(spec)}.')
            name, description, default = [*spec, None, None][:3]
            self._definition.add_option(Option(str(name), to_text(description), default), self._location())

    def _val_opts(self, *items: Any) -> Validator:
        (*checks, keys), message = _with_message(items)
        return check_options(checks, as_list(keys), message, self._location())

    def _val_remaining(self, *items: Any) -> Validator:
        rules, message = _with_message(items)
        return check_remaining(dict(key_value_pairs(rules)), message, self._location())

    def _mk_validator(self, check: Keyword | Callable[[Settings], Any], message: str) -> Validator:
        holds = ValueOf(check) if isinstance(check, Keyword) else check
        failure = self._location().problem(message)
        return lambda options: [] if is_set(holds(options)) else [failure]

    def _cli_opt(self, key: str | None = None) -> Any:
        options = self._definition.options
        defaults = {
            name: bool(option.default) if option.is_flag else option.default for name, option in options.items()
        }
        built_in = {name: self._definition.defaults[name] for name in _BUILT_IN_DEFAULTS}
        values = defaults | built_in | read_command_line(self._definition.argv, options).given
        return values.get(key) if key else {Keyword(name): value for name, value in values.items()}

    def _context_get(self, key: str) -> Any:
        definition = self._definition
        if key == "remaining":
            definition.reads_remaining = True
            return read_command_line(definition.argv, definition.options).remaining
        if key == "profiles":
            return [Keyword(name) for name in definition.profiles]
        return self.emr.cluster_id() if key == "jobflow-id" else self._context.get(key)

    def _fire(self, cluster: Any, *steps: Any) -> None:
        """`steps` is one function that picks steps, or steps followed by pairs of a profile and its extra steps."""
        definition = self._definition
        if steps and callable(steps[0]):
            self._handler.fire(definition, cluster, steps[0])
            return
        always = list(takewhile(lambda step: not isinstance(step, Keyword), steps))
        by_profile = key_value_pairs(steps[len(always) :])
        definition.mentions.update(profile for profile, _ in by_profile)
        active = [*definition.profiles, *["local"] * (definition.command == "local")]
        self._handler.fire(definition, cluster, always + [extra for profile, extra in by_profile if profile in active])

    def _wait(self, stage: str) -> None:
        if stage not in STAGES:
            hint = did_you_mean(str(stage), STAGES)
            raise self._error(f"wait takes :provisioned, :accepted or :ready, not {to_text(stage)}.{hint}")
        self.emr.wait_for_stage(stage)

    def _error(self, message: str) -> InvalidInput:
        return InvalidInput(self._location().problem(message))


def _enabled(items: Iterable[Any]) -> Iterator[Callable[..., Any]]:
    """Yield the functions, leaving out each that follows a false condition."""
    condition: Any = True
    for item in items:
        if callable(item) and is_set(condition):
            yield item
        condition = True if callable(item) else item


def _with_message(items: tuple[Any, ...]) -> tuple[tuple[Any, ...], str | None]:
    has_message = items and isinstance(items[-1], str) and not isinstance(items[-1], Keyword)
    return (items[:-1], items[-1]) if has_message else (items, None)


def _extract_cl_args(names: list[str], argv: list[str]) -> list[Any]:
    given, remaining = read_command_line(argv, names)
    flags = {name: False for name in names if name.endswith("?")}
    return [{Keyword(name): value for name, value in (flags | given).items()}, remaining]
