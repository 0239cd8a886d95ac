"""The functions that Lemur gave to job definitions, under the names that it gave them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import takewhile
from typing import Any, get_args

from tailrace.errors import InvalidInput, did_you_mean
from tailrace.launch.command_line import read_command_line
from tailrace.launch.definition import Command, Definition, Option, Settings, ValueOf
from tailrace.launch.launcher import Audience
from tailrace.launch.layers import Layers
from tailrace.launch.lemur.emr_words import STAGES
from tailrace.launch.lemur.libraries import diff_test_data, keyed, quit_job
from tailrace.launch.options import Options
from tailrace.launch.validators import Validator, check_options, check_remaining
from tailrace.launch.values import Keyword, Place, Setting, Table, as_list, flatten, is_set, text

_BUILT_IN_DEFAULTS = ("num-instances", "master-instance-type", "slave-instance-type", "enable-debugging?")


class Vocabulary:
    def __init__(
        self,
        definition: Definition,
        audience: Audience,
        here: Callable[[], Place],
        require: Callable[[Iterable[Any], bool], None],
    ) -> None:
        self._definition = definition
        self._audience = audience
        self._here = here
        self._require = require
        self.declarations = {"defcluster": self._cluster, "defstep": self._step}

    def words(self) -> dict[str, Callable[..., Any]]:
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
            "context-set": definition.context.__setitem__,
            "fire!": self._fire,
            "wait": self._wait,
            "wait-on-step": lambda step, timeout_s: self._audience.wait_for_step(step, float(timeout_s)),
            "debug-step-config": lambda: None,
            "quit": quit_job,
        }

    def _cluster(self, symbol: str, settings: list[Setting], place: Place) -> Table:
        return self._definition.add_cluster(symbol.removesuffix("-cluster"), settings, place)

    def _step(self, symbol: str, settings: list[Setting], place: Place) -> Table:
        return self._definition.add_step(symbol.removesuffix("-step"), settings, place, as_lemur=True)

    def _declare(self, declare: Callable[[str, list[Setting], Place], Table], symbol: str, *items: Any) -> Table:
        """What `defcluster` and `defstep` expand to inside other code."""
        return declare(symbol, [Setting(*pair, self._here()) for pair in keyed(items)], self._here())

    def _update_base(self, settings: Any) -> None:
        if not isinstance(settings, Mapping):
            raise self._refusal("update-base takes one map.")
        self._definition.bases.append(settings)

    def _catch_args(self, *items: Any) -> None:
        pairs = keyed([item for item in items if not isinstance(item, list)])
        for spec in [*(item for item in items if isinstance(item, list)), *pairs]:
            if not 1 <= len(spec) <= 3 or not isinstance(spec[0], str):
                raise self._refusal(f'catch-args takes :name "help" or [:name "help" default], not {text(spec)}.')
            name, description, default = [*spec, None, None][:3]
            self._definition.add_option(Option(str(name), text(description), default), self._here())

    def _val_opts(self, *items: Any) -> Validator:
        (*checks, keys), message = _with_message(items)
        return check_options(checks, as_list(keys), message, self._here())

    def _val_remaining(self, *items: Any) -> Validator:
        rules, message = _with_message(items)
        return check_remaining(dict(keyed(rules)), message, self._here())

    def _mk_validator(self, check: Keyword | Callable[[Settings], Any], message: str) -> Validator:
        holds = ValueOf(check) if isinstance(check, Keyword) else check
        failure = self._here().problem(message)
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
        return [Keyword(name) for name in definition.profiles] if key == "profiles" else definition.context.get(key)

    def _fire(self, cluster: Any, *steps: Any) -> None:
        """Steps, a function that picks them, or steps followed by pairs of a profile and its extra steps."""
        definition = self._definition
        if steps and callable(steps[0]):
            self._audience.fire(definition, cluster, steps[0])
            return
        always = list(takewhile(lambda step: not isinstance(step, Keyword), steps))
        by_profile = keyed(steps[len(always) :])
        definition.mentions.update(profile for profile, _ in by_profile)
        active = [*definition.profiles, *["local"] * (definition.command == "local")]
        self._audience.fire(definition, cluster, always + [extra for profile, extra in by_profile if profile in active])

    def _wait(self, stage: str) -> None:
        if stage not in STAGES:
            hint = did_you_mean(str(stage), STAGES)
            raise self._refusal(f"wait takes :provisioned, :accepted or :ready, not {text(stage)}.{hint}")
        self._audience.wait_for_stage(stage)

    def _refusal(self, message: str) -> InvalidInput:
        return InvalidInput(self._here().problem(message))


def _enabled(items: Iterable[Any]) -> Iterator[Callable[..., Any]]:
    """The functions, without those that follow a false condition."""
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
