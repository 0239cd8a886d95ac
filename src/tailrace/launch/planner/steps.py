"""Plan one step: its program, its arguments, and the values that the plan shows for it."""

import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tailrace.errors import InvalidInput, Problems, did_you_mean
from tailrace.launch.job.definition import LinkedArgument
from tailrace.launch.job.values import UNKNOWN_LOCATION, Keyword, is_set, to_strings, to_text
from tailrace.launch.plan import Pairs, StepPlan, TracedValue, Upload
from tailrace.launch.planner.layers import DEFAULT, OPTION_DEFAULT
from tailrace.launch.planner.options import Options
from tailrace.launch.planner.uploads import find_source, plan_upload
from tailrace.launch.uris import WEB_SCHEMES, base_name, is_remote

_PROGRAM_KEYS = ("step-command", "spark", "step-jar", "runtime-jar", "jar-src-path")
_ACTIONS = ("TERMINATE_CLUSTER", "CANCEL_AND_WAIT", "CONTINUE")

_DEFAULT_LAYERS = (DEFAULT, OPTION_DEFAULT)
_INTERNAL_KEYS = frozenset(["args-order", "step-name", "command", "jobdef-dir", "jobdef-file", "jobdef-path"])


def program_key(options: Options) -> str | None:
    """The key that says what the step runs."""
    # `spark` was not reserved in Lemur, so a job may use it as the name of an argument or a profile.
    is_user_key = "args.spark" in options or isinstance(options.get("spark"), Mapping | bool)
    keys = (key for key in _PROGRAM_KEYS if key != "spark" or not is_user_key)
    return next((key for key in keys if options.get(key) and to_strings(options[key])), None)


def step_arguments(options: Options) -> tuple[str, ...]:
    problems, found = Problems(), []
    for key in options.get("args-order") or []:
        with problems.gathering():
            found.append(_argument(key, options))
    problems.raise_any()
    return to_strings(found)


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
    """Plan a step that runs the program under `key`. Also return the upload that the program needs, if any."""
    args = step_arguments(options)
    main_class = options.text("main-class")
    jar = None
    uploads: list[Upload] = []
    if key == "step-command":
        command = to_strings(options[key])
        if len(command) == 1 and " " in command[0] and not Path(command[0]).exists():
            message = "the command is one item with spaces, so all of it is the program's name. Give each word an item."
            options.warnings.append(options.problem(key, message))
    elif key == "spark":
        app, uploads = _stage_program(key, options, is_local)
        main = ("--class", main_class) if main_class else ()
        command = ("spark-submit", *to_strings(options.get("spark-args")), *main, app)
    else:
        jar, uploads = _stage_program(key, options, is_local)
        command = to_strings(["hadoop", "jar", jar, main_class])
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
        location=options.entries["step-name"].location if "step-name" in options else UNKNOWN_LOCATION,
    )
    return step, uploads


def _stage_program(key: str, options: Options, is_local: bool) -> tuple[str, list[Upload]]:
    """Return the program's URI at run time. A program that the backend cannot read is first copied under jar-uri."""
    source = find_source(to_text(options[key]), options)
    if is_local:
        is_readable = not source.startswith(("s3://", *WEB_SCHEMES))
    else:  # a path that is not on this machine is taken to be on the cluster
        is_readable = not source.startswith(WEB_SCHEMES) and (is_remote(source) or not Path(source).exists())
    copy_wanted = key == "jar-src-path" or (key == "runtime-jar" and options.is_on("copy-runtime-jar?"))
    if is_readable and not copy_wanted:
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
    return tuple((str(name), to_text(item)) for name, item in value.items() if item is not None)


def traced_values(options: Options) -> Iterator[TracedValue]:
    """The values that a plan shows: those that were read, and constants that the job set. Evaluates nothing new."""
    for key, entry in options.entries.items():
        if key in options.resolved:
            value = options.resolved[key]
        elif (
            entry.layer not in _DEFAULT_LAYERS
            and isinstance(entry.value, str | int | float)
            and "${" not in str(entry.value)
        ):
            value = entry.value
        else:
            continue
        is_off = value in (None, []) or (value is False and entry.layer == DEFAULT)
        if not is_off and key not in _INTERNAL_KEYS:
            yield TracedValue(str(key), _frozen(value), entry.origin)


def step_values(options: Options, shared: Options) -> tuple[TracedValue, ...]:
    """The values that a plan shows for one step: its arguments, and whatever differs from the whole job's values."""
    links = (options.entries[key].value for key in options.get("args-order") or [] if key in options)
    arguments = {link.key for link in links if isinstance(link, LinkedArgument)}
    common = set(traced_values(shared))
    return tuple(
        value
        for value in traced_values(options)
        if value.key in arguments or not (value in common or value.origin == DEFAULT)
    )


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return tuple(f"{name}={to_text(item)}" for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return value if isinstance(value, bool) else to_text(value)
