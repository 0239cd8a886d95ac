"""Find the mistakes that Lemur silently ignored: misspelled keys and profiles, and unused arguments."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tailrace.errors import Problem, did_you_mean
from tailrace.launch.job.definition import JobDefinition, LinkedArgument, Settings
from tailrace.launch.job.keys import FREE_FORM_MAPS, KNOWN_KEYS, REGION
from tailrace.launch.job.values import UNKNOWN_LOCATION, Keyword, Setting, nested_settings, settings_of
from tailrace.launch.planner.options import REFERENCE, Options, undefined_name

_TAILRACE_FLAGS = ("--json", "--wait", "--poll-interval")
# The names that mrjob and AWS's own tools give to these keys.
_SYNONYMS = {
    "jar": "step-jar",
    "class": "main-class",
    "instance-type": "slave-instance-type",
    "core-instance-type": "slave-instance-type",
    "instance-count": "num-instances",
    "num-core-instances": "num-instances",
    "ec2-key-pair": "keypair",
    "instance-profile": "job-flow-role",
    "subnet": "subnet-id",
    "zone": "availability-zone",
}


def unknown_profiles(definition: JobDefinition, fired: Sequence[Settings]) -> Iterator[Problem]:
    if not definition.asked_profiles:
        return
    settings = _all_settings(definition, fired)
    known = {key for key, _, _ in settings} | definition.mentions | {"local"}
    offered = {key for key, value, _ in settings if isinstance(value, Mapping) and key not in FREE_FORM_MAPS}
    names = sorted(f":{name}" for name in offered | {"local"})
    for name in definition.asked_profiles:
        if name not in known:
            hint = _suggestion(":", name, names) or f" The profiles here are {', '.join(names)}."
            yield Problem(f'unknown profile ":{name}".{hint}', str(definition.path))


def misspelled_keys(definition: JobDefinition) -> Iterator[Problem]:
    """Report unused keys that resemble a built-in key. Any other unknown key is allowed, as the job's own."""
    settings = _all_settings(definition)
    used = {name for _, value, _ in settings for name in _references(value)}
    used |= {*definition.defaults, *definition.options, *definition.mentions}
    for table in [*definition.bases, *definition.declared]:
        for key, value, location in _job_settings(table, definition.profiles):
            if key in used or key.startswith(("args.", "bootstrap-action.", "hadoop-config.")):
                continue
            if key == "region" and isinstance(value, str) and "${" not in value and not REGION.fullmatch(value):
                yield location.problem(f'"{value}" is not an AWS region. Write it like us-east-1.')
            elif key not in KNOWN_KEYS and (intended := _intended_key(key, KNOWN_KEYS - table.keys())):
                yield location.problem(f'unknown key "{key}". Did you mean "{intended}"?')


def undefined_names(definition: JobDefinition) -> Iterator[Problem]:
    """Report each `${name}` that no layer or profile defines, even in a value that is never read."""
    settings = _all_settings(definition)
    defined = {key for key, _, _ in settings} | {*definition.defaults, "command", "jobdef-path", "remaining"}
    for key, value, location in settings:
        if isinstance(value, LinkedArgument) and value.default is definition.options[value.key].default:
            continue  # its option is among the settings too
        for name in _references(value):
            if name not in defined and not name.startswith("ENV."):
                yield location.problem(undefined_name(key, name, did_you_mean(name, defined - {key})))


def unlisted_arguments(steps: Sequence[Options]) -> Iterator[Problem]:
    """Report each `args.NAME` that no step lists. Only a step can give an argument its position."""
    listed = {key for step in steps for key in step.get("args-order") or []}
    for step in steps:
        for key in step.entries:
            if key.startswith("args.") and key not in listed and key in step:
                hint = _suggestion("args.", key, listed) or " Add it to the step, with nil if it has no default."
                yield step.problem(key, f'"{key}" is set, but no step lists it, so it has no position.{hint}')


def unused_arguments(definition: JobDefinition, remaining: Sequence[str]) -> Problem:
    word = remaining[0].partition("=")[0]
    if word in _TAILRACE_FLAGS:
        hint = " Tailrace's own flags stand before the job definition."
    elif word.startswith(":"):
        hint = " Profiles stand before the job definition."
    else:
        flags = [name.removesuffix("?") for name in definition.options]
        hint = _suggestion("--", word.lstrip("-"), flags) if word.startswith("-") else ""
    advice = hint or " To hand arguments on, set args.passthrough in a step."
    return Problem(f'no step or function uses the argument "{word}".{advice}', str(definition.path))


def _suggestion(prefix: str, word: str, known: Iterable[str]) -> str:
    """Suggest a name, ignoring a prefix that all the names share and that would make them look alike."""
    hint = did_you_mean(word.removeprefix(prefix), (name.removeprefix(prefix) for name in known))
    return hint.replace('"', f'"{prefix}', 1)


def near_match(name: str, known: Sequence[str]) -> str | None:
    """Find a near match. This is stricter than `did_you_mean`, because a match makes the name an error."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(name.lower().replace("_", "-"), known, n=1, cutoff=0.83)), None)


def _intended_key(key: str, unset: frozenset[str]) -> str | None:
    if (renamed := _SYNONYMS.get(key.replace("_", "-"))) in unset:
        return renamed
    return near_match(key, sorted(unset)) or _numbered_key(key)


def _numbered_key(key: str) -> str | None:
    stem, dot, rest = key.partition(".")
    intended = near_match(stem, ["args", "bootstrap-action", "hadoop-config"]) if dot else None
    return intended and f"{intended}.{rest}"


def _job_settings(table: Settings, profiles: Sequence[str]) -> Iterator[Setting]:
    """Yield a map's settings and those of its profiles. Any other nested map may be the user's own data."""
    for setting in settings_of(table):
        if isinstance(setting.value, Mapping) and setting.key in (*profiles, "local"):
            yield from _job_settings(setting.value, profiles)
        elif isinstance(setting.key, str):
            yield setting


def _all_settings(definition: JobDefinition, fired: Sequence[Settings] = ()) -> list[Setting]:
    tables = [*definition.bases, *definition.declared, *fired]
    locations = definition.option_locations
    options = [
        Setting(name, option.default, locations.get(name, UNKNOWN_LOCATION))
        for name, option in definition.options.items()
    ]
    return [setting for table in tables for setting in nested_settings(table) if isinstance(setting.key, str)] + options


def _references(value: Any) -> Iterator[str]:
    match value:
        case LinkedArgument():
            yield from _references(value.default)
        case Keyword():
            return
        case str():
            yield from (name for name in REFERENCE.findall(value) if name)
        case list():
            for item in value:
                yield from _references(item)
