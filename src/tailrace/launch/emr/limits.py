"""Find what EMR would refuse or silently change, before anything is uploaded or paid for."""

import re
from collections.abc import Iterator
from typing import Any

from tailrace.errors import Problem
from tailrace.launch.emr.request import COMMAND_RUNNER, cluster_request, step_request
from tailrace.launch.plan import ClusterPlan, Plan, StepPlan

MAX_STEPS = 256
MAX_STEP_CHARACTERS = 10_240
MAX_NAME = 256
MAX_BOOTSTRAP_ACTIONS = 16
MAX_TAGS = 49  # of EMR's 50, one marks the launch

_S3_URI = re.compile(r"s3[an]?://[\w.-]+(/|$)")
_OUTSIDE_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def limit_problems(plan: Plan) -> Iterator[Problem]:
    if len(plan.steps) > MAX_STEPS:
        yield Problem(f"the job has {len(plan.steps)} steps, and EMR takes at most {MAX_STEPS}.")
    if not plan.steps and (plan.cluster is None or not plan.cluster.keep_alive):
        yield Problem("the job has no steps to run.")
    if plan.saved_as and not _S3_URI.match(plan.saved_as):
        yield Problem(f"base-uri is {plan.base_uri}, and EMR needs a place on S3. Set bucket or base-uri.")
    else:
        yield from _uris_outside_s3(plan)
    for step in plan.steps:
        for cause in _step_problems(step):
            yield step.location.problem(f'the step "{step.name[:40]}" {cause}')
    if plan.cluster:
        yield from plan.cluster.unsupported
        yield from map(Problem, _cluster_problems(plan.cluster))


def _uris_outside_s3(plan: Plan) -> Iterator[Problem]:
    for _, destination, key, location in plan.uploads:
        is_local_copy = key == "upload" and destination.startswith("/")
        if not _S3_URI.match(destination) and not is_local_copy:
            yield location.problem(f"{key} would be copied to {destination}, and EMR needs a place on S3.")
    if plan.cluster is None:
        return
    if plan.cluster.log_uri and not _S3_URI.match(plan.cluster.log_uri):
        yield Problem(f"log-uri is {plan.cluster.log_uri}, and EMR needs a place on S3.")
    for action in plan.cluster.bootstrap_actions:
        if not _S3_URI.match(action.path) and not action.path.startswith("file:"):
            advice = "Write an s3:// path, or the bare name of a script in scripts-src-path."
            yield action.location.problem(f"the cluster cannot read the bootstrap action {action.path}. {advice}")


def _step_problems(step: StepPlan) -> Iterator[str]:
    request = step_request(step)
    length = sum(map(_java_length, _strings(request["HadoopJarStep"])))
    if length > MAX_STEP_CHARACTERS:
        yield f"has {length:,} characters, and EMR takes at most {MAX_STEP_CHARACTERS:,}. Upload a file instead."
    if _java_length(step.name) > MAX_NAME:
        yield f"has a name of more than {MAX_NAME} characters."
    if character := _invalid_character(request):
        yield f"holds the character {character}, which EMR does not take."
    if not request["HadoopJarStep"]["Jar"].endswith(COMMAND_RUNNER):
        return
    # Seen on real clusters, and in no mock: https://github.com/Yelp/mrjob/pull/2082
    if "" in step.argv:
        yield "has an empty argument, which EMR's command-runner.jar would drop."
    if word := next((word for word in step.argv if "}}" in word), None):
        yield f"has the argument {word}, from which EMR's command-runner.jar would delete }}}}. In JSON, write }} }}."


def _cluster_problems(cluster: ClusterPlan) -> Iterator[str]:
    names = [cluster.name, *(action.name for action in cluster.bootstrap_actions)]
    if any(_java_length(name) > MAX_NAME for name in names):
        yield f"emr-name and the name of each bootstrap action may have at most {MAX_NAME} characters."
    if len(cluster.bootstrap_actions) > MAX_BOOTSTRAP_ACTIONS:
        yield f"EMR takes at most {MAX_BOOTSTRAP_ACTIONS} bootstrap actions."
    if len(cluster.tags) > MAX_TAGS:
        yield f"a cluster may have at most {MAX_TAGS} tags."
    for key, value in cluster.tags:
        if not 0 < len(key) <= 128 or len(value) > 256 or key.startswith("aws:"):
            yield f'the tag "{key[:40]}" needs a key of 1 to 128 characters, not under aws:, and a value of up to 256.'
    if character := _invalid_character(cluster_request(cluster)):
        yield f"a setting of the cluster holds the character {character}, which EMR does not take."


def _invalid_character(request: Any) -> str | None:
    found = _OUTSIDE_XML.search("".join(_strings(request)))
    return found and f"U+{ord(found[0]):04X}"


def _strings(request: Any) -> Iterator[str]:
    if isinstance(request, str):
        yield request
    elif isinstance(request, dict | list):
        for part in request.values() if isinstance(request, dict) else request:
            yield from _strings(part)


def _java_length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2
