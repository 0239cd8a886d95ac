"""What Lemur let pass in silence: misspelled keys and profiles, and arguments that nothing uses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tailrace.errors import Problem, did_you_mean
from tailrace.launch.definition import Definition, LinkedArgument, Settings
from tailrace.launch.keys import KNOWN_KEYS, MAPS_OF_DATA, REGION
from tailrace.launch.options import REFERENCE, Options, undefined_name
from tailrace.launch.values import NOWHERE, Keyword, Setting, nested_settings, settings_of

_OWN_FLAGS = ("--json", "--wait", "--poll-interval")
# What mrjob and AWS's own tools call them.
_OTHER_NAMES = {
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


def unknown_profiles(definition: Definition, fired: Sequence[Settings]) -> Iterator[Problem]:
    if not definition.asked_profiles:
        return
    settings = _all_settings(definition, fired)
    known = {key for key, _, _ in settings} | definition.mentions | {"local"}
    offered = {key for key, value, _ in settings if isinstance(value, Mapping) and key not in MAPS_OF_DATA}
    names = sorted(f":{name}" for name in offered | {"local"})
    for name in definition.asked_profiles:
        if name not in known:
            hint = _suggestion(":", name, names) or f" The profiles here are {', '.join(names)}."
            yield Problem(f'unknown profile ":{name}".{hint}', str(definition.path))


def misspelled_keys(definition: Definition) -> Iterator[Problem]:
    """A definition may have keys of its own, but an unused one that looks like one of Tailrace's is a slip."""
    settings = _all_settings(definition)
    used = {name for _, value, _ in settings for name in _references(value)}
    used |= {*definition.defaults, *definition.options, *definition.mentions}
    for table in [*definition.bases, *definition.declared]:
        for key, value, place in _keys_of_job(table, definition.profiles):
            if key in used or key.startswith(("args.", "bootstrap-action.", "hadoop-config.")):
                continue
            if key == "region" and isinstance(value, str) and "${" not in value and not REGION.fullmatch(value):
                yield place.problem(f'"{value}" is not an AWS region. Write it like us-east-1.')
            elif key not in KNOWN_KEYS and (meant := _key_meant(key, KNOWN_KEYS - table.keys())):
                yield place.problem(f'unknown key "{key}". Did you mean "{meant}"?')


def undefined_names(definition: Definition) -> Iterator[Problem]:
    """The references that no profile could fill in, used or not."""
    settings = _all_settings(definition)
    defined = {key for key, _, _ in settings} | {*definition.defaults, "command", "jobdef-path", "remaining"}
    for key, value, place in settings:
        if isinstance(value, LinkedArgument) and value.default is definition.options[value.key].default:
            continue  # its option is among the settings too
        for name in _references(value):
            if name not in defined and not name.startswith("ENV."):
                yield place.problem(undefined_name(key, name, did_you_mean(name, defined - {key})))


def unlisted_arguments(steps: Sequence[Options]) -> Iterator[Problem]:
    """An argument's position comes from its step, so some step must list it."""
    listed = {key for step in steps for key in step.get("args-order") or []}
    for step in steps:
        for key in step.entries:
            if key.startswith("args.") and key not in listed and key in step:
                hint = _suggestion("args.", key, listed) or " Add it to the step, with nil if it has no default."
                yield step.problem(key, f'"{key}" is set, but no step lists it, so it has no position.{hint}')


def unused_arguments(definition: Definition, remaining: Sequence[str]) -> Problem:
    word = remaining[0].partition("=")[0]
    if word in _OWN_FLAGS:
        hint = " Tailrace's own flags stand before the job definition."
    elif word.startswith(":"):
        hint = " Profiles stand before the job definition."
    else:
        flags = [name.removesuffix("?") for name in definition.options]
        hint = _suggestion("--", word.lstrip("-"), flags) if word.startswith("-") else ""
    advice = hint or " To hand arguments on, set args.passthrough in a step."
    return Problem(f'no step or function uses the argument "{word}".{advice}', str(definition.path))


def _suggestion(prefix: str, word: str, known: Iterable[str]) -> str:
    """A prefix that all names share must not make them look alike."""
    hint = did_you_mean(word.removeprefix(prefix), (name.removeprefix(prefix) for name in known))
    return hint.replace('"', f'"{prefix}', 1)


def close_name(name: str, known: Sequence[str]) -> str | None:
    """Stricter than a suggestion, because it decides that a name is wrong."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(name.lower().replace("_", "-"), known, n=1, cutoff=0.83)), None)


def _key_meant(key: str, unset: frozenset[str]) -> str | None:
    if (renamed := _OTHER_NAMES.get(key.replace("_", "-"))) in unset:
        return renamed
    return close_name(key, sorted(unset)) or _numbered_key(key)


def _numbered_key(key: str) -> str | None:
    stem, dot, rest = key.partition(".")
    meant = close_name(stem, ["args", "bootstrap-action", "hadoop-config"]) if dot else None
    return meant and f"{meant}.{rest}"


def _keys_of_job(table: Settings, profiles: Sequence[str]) -> Iterator[Setting]:
    """A table's keys and those of its profiles. Any other map in it may be the user's own data."""
    for setting in settings_of(table):
        if isinstance(setting.value, Mapping) and setting.key in (*profiles, "local"):
            yield from _keys_of_job(setting.value, profiles)
        elif isinstance(setting.key, str):
            yield setting


def _all_settings(definition: Definition, fired: Sequence[Settings] = ()) -> list[Setting]:
    tables = [*definition.bases, *definition.declared, *fired]
    places = definition.option_places
    options = [Setting(name, option.default, places.get(name, NOWHERE)) for name, option in definition.options.items()]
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
