"""A step's options become its program and its arguments."""

import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tailrace.errors import InvalidInput, Problems, did_you_mean
from tailrace.launch.definition import LinkedArgument
from tailrace.launch.options import Options
from tailrace.launch.plan import Pairs, StepPlan, Traced, Upload
from tailrace.launch.uploads import base_name, find_source, is_remote, plan_upload
from tailrace.launch.values import NOWHERE, Keyword, is_set, text, words

_PROGRAM_KEYS = ("step-command", "spark", "step-jar", "runtime-jar", "jar-src-path")
_ACTIONS = ("TERMINATE_CLUSTER", "CANCEL_AND_WAIT", "CONTINUE")


def program_key(options: Options) -> str | None:
    """The key that says what the step runs. `spark` may also be no more than the name of an argument."""
    keys = (key for key in _PROGRAM_KEYS if key != "spark" or "args.spark" not in options)
    return next((key for key in keys if options.get(key)), None)


def step_arguments(options: Options) -> tuple[str, ...]:
    problems, found = Problems(), []
    for key in options.get("args-order") or []:
        with problems.gathering():
            found.append(_argument(key, options))
    problems.raise_any()
    return words(found)


def _argument(key: str, options: Options) -> Any:
    link = options.entries[key].value if key in options else None
    value = options.get(link.key if isinstance(link, LinkedArgument) else key)
    flag = "--" + key.removeprefix("args.")
    match key:
        case "args.passthrough":
            return options["remaining"] if is_set(value) else None
        case "args.data-uri":
            return options.get("data-uri") if is_set(value) else None
        case "args.positional":
            return value
    if not is_set(value) or (value in ("", "nil") and not isinstance(value, Keyword)):
        return None
    return flag if value is True else [flag, value]


def plan_step(options: Options, key: str, shared: Options) -> tuple[StepPlan, list[Upload]]:
    """A step that runs what `key` names, and the copy of its program that it needs first, if any."""
    args = step_arguments(options)
    main_class = options.text("main-class")
    jar = None
    uploads: list[Upload] = []
    if key == "step-command":
        command = words(options[key])
    elif key == "spark":
        app, uploads = _staged(key, options)
        main = ("--class", main_class) if main_class else ()
        command = ("spark-submit", *words(options.get("spark-args")), *main, app)
    else:
        jar, uploads = _staged(key, options)
        command = words(["hadoop", "jar", jar, main_class])
    step = StepPlan(
        name=options.text("step-name") or "step",
        command=command,
        args=args,
        jar=jar,
        main_class=main_class,
        is_spark=key == "spark",
        env=pairs(options, "hadoop-env"),
        properties=pairs(options, "properties"),
        action_on_failure=_action_on_failure(options),
        values=tuple(value for value in traced(options) if _is_particular(value, options, shared)),
        place=options.entries["step-name"].place if "step-name" in options else NOWHERE,
    )
    return step, uploads


def _staged(key: str, options: Options) -> tuple[str, list[Upload]]:
    """Where a jar or a Spark application will be when it runs. One out of the backend's reach goes under jar-uri."""
    source = find_source(text(options[key]), options)
    if options["command"] == "local":
        in_reach = not source.startswith(("s3://", "http://", "https://"))
    else:  # a path that is not on this machine is taken to be on the cluster
        in_reach = not source.startswith(("http://", "https://")) and (is_remote(source) or not Path(source).exists())
    copy_wanted = key == "jar-src-path" or (key == "runtime-jar" and is_set(options.get("copy-runtime-jar?")))
    if in_reach and not copy_wanted:
        return source, []
    if not (jar_uri := options.text("jar-uri")):
        raise InvalidInput(options.problem(key, f"{source} has nowhere to go: jar-uri is not set."))
    copy = posixpath.join(jar_uri, base_name(source))
    return copy, [plan_upload(source, copy, key, options)]


def _action_on_failure(options: Options) -> str:
    if not options.text("action-on-failure"):
        outlives_job = options["command"] == "submit" or is_set(options.get("keep-alive?"))
        return "CANCEL_AND_WAIT" if outlives_job else "TERMINATE_CLUSTER"
    action = str(options["action-on-failure"]).upper().replace("-", "_").replace("JOB_FLOW", "CLUSTER")
    if action not in _ACTIONS:
        message = f'action-on-failure must be one of {", ".join(_ACTIONS)}, not "{options["action-on-failure"]}".'
        raise InvalidInput(options.problem("action-on-failure", message + did_you_mean(action, _ACTIONS)))
    return action


def pairs(options: Options, key: str) -> Pairs:
    value = options.get(key) or {}
    if not isinstance(value, Mapping):
        raise InvalidInput(options.problem(key, f"{key} must be keys with values."))
    return tuple((str(name), text(item)) for name, item in value.items() if item is not None)


def traced(options: Options) -> Iterator[Traced]:
    """The values that were asked for, and the plain ones that the definition or the command line set."""
    for key, entry in options.entries.items():
        if key in ("args-order", "step-name", "command", "jobdef-dir") or isinstance(entry.value, LinkedArgument):
            continue
        is_plain = isinstance(entry.value, str | int | float) and "${" not in str(entry.value)
        if key in options.settled and options[key] not in (None, []):
            yield Traced(str(key), _frozen(options[key]), entry.origin)
        elif is_plain and entry.layer != "default":
            yield Traced(str(key), _frozen(entry.value), entry.origin)


def _is_particular(value: Traced, options: Options, shared: Options) -> bool:
    """Whether a step's value is one that the plan does not show for the whole job."""
    if shared.entries.get(value.key) != options.entries[value.key]:
        return True
    if value.key not in options.settled:
        return False
    arguments = (entry.value for entry in options.entries.values() if isinstance(entry.value, LinkedArgument))
    return shared.settled.get(value.key) != options[value.key] or any(link.key == value.key for link in arguments)


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return tuple(f"{name}={text(item)}" for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return value if isinstance(value, bool) else text(value)
