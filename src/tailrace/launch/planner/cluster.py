"""Plan the EMR cluster that a job's options describe."""

import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from tailrace.config.values import parse_count, parse_duration
from tailrace.errors import InvalidInput, Problem, Problems
from tailrace.launch.job.values import as_list, to_strings, to_text
from tailrace.launch.plan import BootstrapAction, ClusterPlan, Pairs, SpotGroup
from tailrace.launch.planner.options import Options
from tailrace.launch.planner.steps import pairs

_SITE_FILES = {"c": "core", "h": "hdfs", "m": "mapred", "y": "yarn"}
_SITE_FLAGS = {
    flag: f"{name}-site" for letter, name in _SITE_FILES.items() for flag in (f"-{letter}", f"--{name}-key-value")
}
_RETIRED_KEYS = {
    "ami-version": "Write release-label instead, such as emr-7.13.0, or neither for the default.",
    "hadoop-version": "Remove it: release-label decides the version.",
    "supported-products": "Write applications instead, such as [Hadoop, Spark].",
}
_RETIRED_FAMILIES = ("t1", "cc1", "cc2", "cg1", "cr1", "hi1", "hs1", "g2")
_GONE_SINCE_EMR_7 = ("m1", "m2", "m3", "c1", "c3")
_RETIRED_SCRIPTS = re.compile(r"s3n?://([\w-]+\.)?elasticmapreduce/bootstrap-actions/(configure|install|setup)-")


def plan_cluster(options: Options, uses_spark: bool) -> ClusterPlan:
    problems, unsupported = Problems(), Problems()

    def parsed(key: str, parse: Callable[[str], Any]) -> Any:
        with problems.gathering():
            try:
                return parse(value) if (value := options.text(key)) else None
            except ValueError as error:
                problems.append(options.problem(key, f"{key}: {error}"))
        return None

    num_instances = parsed("num-instances", parse_count) or 1
    spot_group = parsed("spot-task-group", _parse_spot_group)
    keep_alive = options["command"] == "start" or options.is_on("keep-alive?")
    idle_timeout = parsed("idle-timeout", _parse_idle_timeout) if keep_alive else None
    problems.raise_any()
    actions = tuple(_bootstrap_actions(options))
    configurations = _configurations(options, unsupported)
    unsupported.extend(_unsupported_settings(options, actions))
    required = {
        key: options.text(key) or ""
        for key in ("emr-name", "release-label", "master-instance-type", "service-role", "job-flow-role")
    }
    unsupported.extend(options.problem(key, f"EMR needs {key}.") for key, value in required.items() if not value)
    return ClusterPlan(
        name=required["emr-name"],
        release_label=required["release-label"],
        applications=_applications(options, uses_spark),
        master_instance_type=required["master-instance-type"],
        core_instance_type=options.text("slave-instance-type") or required["master-instance-type"],
        num_instances=num_instances,
        spot_group=spot_group,
        keep_alive=keep_alive,
        idle_timeout=idle_timeout,
        keypair=options.text("keypair"),
        availability_zone=options.text("availability-zone"),
        subnet_id=options.text("subnet-id"),
        service_role=required["service-role"],
        job_flow_role=required["job-flow-role"],
        log_uri=options.text("log-uri"),
        tags=_tags(options),
        configurations=configurations,
        bootstrap_actions=actions,
        unsupported=tuple(unsupported),
    )


def _applications(options: Options, uses_spark: bool) -> tuple[str, ...]:
    listed = " ".join(to_strings(options.setting("applications") or "Hadoop")).replace(",", " ").split()
    return tuple(dict.fromkeys(listed + ["Spark"] * uses_spark))


def _parse_spot_group(written: str) -> SpotGroup:
    match = re.fullmatch(r"\s*([\w.-]+)\s*,\s*(\d*\.?\d+%?)\s*,\s*(\d+)\s*", written)
    if not match or float(match[2].removesuffix("%")) < 0.001:
        raise ValueError(f'"{written}" is not type,price,count. Write it like m5.xlarge,0.12,4 or m5.xlarge,60%,4.')
    return SpotGroup(match[1], match[2], parse_count(match[3]))


def _parse_idle_timeout(written: str) -> timedelta:
    timeout = parse_duration(written)
    if not timedelta(minutes=1) <= timeout <= timedelta(days=7):
        raise ValueError(f'"{written}" is outside what EMR takes, which is 1m to 7d.')
    return timeout


def _tags(options: Options) -> Pairs:
    value = options.get("tags")
    if not isinstance(value, str | list):
        return pairs(options, "tags")
    items = value.split(",") if isinstance(value, str) else to_strings(value)
    split = (item.partition("=") for item in items if item.strip())
    return tuple({name.strip(): tagged.strip() for name, _, tagged in split}.items())


def _bootstrap_actions(options: Options) -> Iterator[BootstrapAction]:
    numbered = []
    for key in options:
        if key.startswith("bootstrap-action."):
            if not (number := re.match(r"\d+", key.removeprefix("bootstrap-action."))):
                raise InvalidInput(options.problem(key, f'"{key}" must end in a number, which gives the order.'))
            numbered.append((int(number[0]), key))
    for _, key in sorted(numbered):
        args: list[Any] = []
        match as_list(options[key] or None):
            case []:
                continue
            case [str(path)]:
                name = "Custom Config"
            case [name, str(path)] | [name, str(path), None]:
                pass
            case [name, str(path), list(args)]:
                pass
            case _:
                raise InvalidInput(options.problem(key, f'"{key}" must be a path, [name path] or [name path [args]].'))
        if "/" not in path:
            path = f"{options['std-scripts-uri']}/{path}"
        yield BootstrapAction(to_text(name), path, to_strings(args), options.entries[key].location)


def _configurations(options: Options, unsupported: Problems) -> tuple[tuple[str, Pairs], ...]:
    """Translate `hadoop-config.*`, the flags of a retired bootstrap script, into EMR configurations."""
    files: dict[str, dict[str, str]] = {}
    for key in sorted(key for key in options if key.startswith("hadoop-config.")):
        items = iter(to_strings(options[key] or None))
        for flag in items:
            name, equals, value = next(items, "").partition("=")
            file = _SITE_FLAGS.get(flag, flag)
            if equals and not file.startswith("-"):
                files.setdefault(file, {})[name] = value
            else:
                advice = "Write -c, -h, -m, -y or a classification such as spark-defaults, and then name=value."
                unsupported.append(options.problem(key, f'EMR cannot take "{flag} {name}" in {key}. {advice}'))
    return tuple((file, tuple(properties.items())) for file, properties in files.items())


def _unsupported_settings(options: Options, actions: tuple[BootstrapAction, ...]) -> Iterator[Problem]:
    for key, advice in _RETIRED_KEYS.items():
        if key in options and options.entries[key].layer != "default" and options[key] not in (None, "latest", []):
            yield options.problem(key, f"EMR no longer offers {key} {options.text(key)}. {advice}")
    label = options.text("release-label") or ""
    gone = _RETIRED_FAMILIES + (() if re.match(r"emr-[456]\.", label) else _GONE_SINCE_EMR_7)
    for key in ("master-instance-type", "slave-instance-type", "spot-task-group"):
        instance_type = (options.text(key) or "").partition(",")[0]
        if instance_type.partition(".")[0] in gone:
            yield options.problem(key, f"EMR no longer offers {instance_type} for {key}. Write m5.xlarge or larger.")
    for action in actions:
        if _RETIRED_SCRIPTS.match(action.path):
            yield action.location.problem(f"EMR no longer offers {action.path}. Write hadoop-config.* or applications.")
    if label and not label.startswith("emr-"):
        yield options.problem("release-label", f'"{label}" is not a release label. Write it like emr-7.13.0.')
    if options.text("availability-zone") and options.text("subnet-id"):
        yield options.problem("availability-zone", "A subnet decides the zone: remove availability-zone or subnet-id.")
