"""A step's options become its program and its arguments."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tailrace.errors import InvalidInput, Problems, did_you_mean
from tailrace.launch.definition import LinkedArgument
from tailrace.launch.options import Options
from tailrace.launch.plan import Pairs, StepPlan, Upload
from tailrace.launch.tracing import step_values
from tailrace.launch.uploads import base_name, find_source, is_remote, plan_upload
from tailrace.launch.values import NOWHERE, Keyword, is_set, text, words

_PROGRAM_KEYS = ("step-command", "spark", "step-jar", "runtime-jar", "jar-src-path")
_ACTIONS = ("TERMINATE_CLUSTER", "CANCEL_AND_WAIT", "CONTINUE")


def program_key(options: Options) -> str | None:
    """The key that says what the step runs."""
    # To Lemur `spark` was a key like any other, so it may be the name of an argument or of a profile.
    is_own = "args.spark" in options or isinstance(options.get("spark"), Mapping | bool)
    keys = (key for key in _PROGRAM_KEYS if key != "spark" or not is_own)
    return next((key for key in keys if options.get(key) and words(options[key])), None)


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


def plan_step(options: Options, key: str, shared: Options, is_local: bool) -> tuple[StepPlan, list[Upload]]:
    """A step that runs what `key` names, and the copy of its program that it needs first, if any."""
    args = step_arguments(options)
    main_class = options.text("main-class")
    jar = None
    uploads: list[Upload] = []
    if key == "step-command":
        command = words(options[key])
    elif key == "spark":
        app, uploads = _staged(key, options, is_local)
        main = ("--class", main_class) if main_class else ()
        command = ("spark-submit", *words(options.get("spark-args")), *main, app)
    else:
        jar, uploads = _staged(key, options, is_local)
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
        values=step_values(options, shared),
        place=options.entries["step-name"].place if "step-name" in options else NOWHERE,
    )
    return step, uploads


def _staged(key: str, options: Options, is_local: bool) -> tuple[str, list[Upload]]:
    """Where a jar or a Spark application will be when it runs. One out of the backend's reach goes under jar-uri."""
    source = find_source(text(options[key]), options)
    if is_local:
        in_reach = not source.startswith(("s3://", "http://", "https://"))
    else:  # a path that is not on this machine is taken to be on the cluster
        in_reach = not source.startswith(("http://", "https://")) and (is_remote(source) or not Path(source).exists())
    copy_wanted = key == "jar-src-path" or (key == "runtime-jar" and options.is_on("copy-runtime-jar?"))
    if in_reach and not copy_wanted:
        if not (is_local or is_remote(source) or source.startswith(("/", "command-runner.jar"))):
            options.warnings.append(options.problem(key, f"{source} is not here, so it must be on the cluster."))
        return source, []
    if not (jar_uri := options.text("jar-uri")):
        raise InvalidInput(options.problem(key, f"{source} has nowhere to go: jar-uri is not set."))
    copy = posixpath.join(jar_uri, base_name(source))
    return copy, [plan_upload(source, copy, key, options)]


def _action_on_failure(options: Options) -> str:
    if not options.text("action-on-failure"):
        outlives_job = options["command"] == "submit" or options.is_on("keep-alive?")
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
