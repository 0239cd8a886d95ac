"""Format plans and options as text, JSON and YAML, with secrets masked."""

import io
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tailrace.launch.emr.request import cluster_request
from tailrace.launch.job.definition import Option
from tailrace.launch.job.values import to_text
from tailrace.launch.plan import Plan, StepPlan, TracedValue
from tailrace.launch.secrets import find_secrets, masked

FORMAT = 1
_MAX_COLUMN_WIDTH = 60


def plan_data(plan: Plan) -> dict[str, Any]:
    """What `dry-run --json` prints and METAJOB.yml holds."""
    data = {
        "format": FORMAT,
        "command": plan.command,
        "profiles": plan.profiles,
        "steps": [_step_data(step) for step in plan.steps],
        "cluster": plan.cluster and cluster_request(plan.cluster),
        "uploads": [{"source": upload.source, "destination": upload.destination} for upload in plan.uploads],
        "hooks": plan.hooks,
        "values": _values_data(plan.values),
    }
    safe: dict[str, Any] = masked(data, plan.secrets)
    return safe


def _step_data(step: StepPlan) -> dict[str, Any]:
    return {
        "name": step.name,
        "args": step.args,
        "command": step.command,
        "jar": step.jar,
        "main-class": step.main_class,
        "hadoop-env": dict(step.env),
        "properties": dict(step.properties),
        "action-on-failure": step.action_on_failure,
        "values": _values_data(step.values),
    }


def _values_data(values: Iterable[TracedValue]) -> dict[str, Any]:
    return {key: {"value": value, "from": origin} for key, value, origin in sorted(values)}


def plan_text(plan: Plan) -> str:
    shown = "\n\n".join("\n".join(section) for section in _sections(plan_data(plan)))
    return shown.encode(errors="backslashreplace").decode()  # an argument need not be valid Unicode


def _sections(data: dict[str, Any]) -> Iterator[list[str]]:
    if data["profiles"]:
        yield ["Profiles: " + " ".join(f":{name}" for name in data["profiles"])]
    yield ["Values", *_value_lines(data["values"])]
    if data["cluster"] and (actions := data["cluster"].get("BootstrapActions")):
        scripts = [(action["Name"], action["ScriptBootstrapAction"]) for action in actions]
        yield [
            "Bootstrap actions",
            *_columns([(name, shlex.join([run["Path"], *run["Args"]])) for name, run in scripts]),
        ]
    if data["uploads"]:
        yield ["Uploads", *(f"  {upload['source']} -> {upload['destination']}" for upload in data["uploads"])]
    if data["hooks"]:
        yield [f"Hooks: {data['hooks']}, which a dry run does not call"]
    for number, step in enumerate(data["steps"], 1):
        command = shlex.join([*step["command"], *step["args"]])
        yield [f"Step {number}: {step['name']}", f"  $ {command}", *_value_lines(step["values"])]


def _value_lines(values: dict[str, Any]) -> list[str]:
    return _columns([(key, to_text(traced["value"]), traced["from"]) for key, traced in values.items()])


def _columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [min(max(map(len, column)), _MAX_COLUMN_WIDTH) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def as_yaml(data: Any) -> str:
    from ruamel.yaml import YAML

    yaml, written = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.explicit_start = True
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(data, written)
    return written.getvalue()


def options_text(options: Sequence[Option]) -> str:
    rows = []
    for option in options:
        flag = f"--[no-]{option.name[:-1]}" if option.is_flag else f"--{option.name} VALUE"
        default = _shown_default(option)
        rows.append((flag, option.help + ("" if default is None else f" (default: {to_text(default)})")))
    return "\n".join(["Options", *_columns(rows)])


def options_yaml(options: Sequence[Option]) -> str:
    """The options in the shape that Lemur printed: a list of name, help and default for each."""
    return as_yaml({"OPTIONS": [[str(option.name), str(option.help), _shown_default(option)] for option in options]})


def _shown_default(option: Option) -> Any:
    if callable(option.default):
        return getattr(option.default, "default_doc", None) or "computed"
    if option.is_flag:
        return option.default is True
    if option.default is None or isinstance(option.default, int):
        return option.default
    shown = to_text(option.default)
    return shown if "${" in shown else masked(shown, find_secrets([TracedValue(option.name, shown, "")], []))
