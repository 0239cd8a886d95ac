"""The JSON Schema of a job definition in YAML. A cluster and a step are open, since a job may add keys of its own."""

from tailrace.config.schema import Schema
from tailrace.launch.keys import BUILT_IN_OPTIONS, KNOWN_KEYS


def job_schema() -> Schema:
    keys = {
        key.removesuffix("?"): {"description": f"{BUILT_IN_OPTIONS[key]}."} if key in BUILT_IN_OPTIONS else {}
        for key in sorted(KNOWN_KEYS | {"name"})
    }
    table = {"type": ["object", "null"], "properties": keys}
    sections = {
        "use-base": {"description": "Bases whose keys this job inherits."},
        "catch-args": {"description": "The job's options, each with its help, or with help and default."},
        "add-profiles": {"description": "Profiles that are always active."},
        "add-validators": {"description": "Checks of the options, made before anything starts."},
        "cluster": {"description": "The cluster, and keys that all steps share.", **table},
        "steps": {"description": "The steps, in order.", "type": ["array", "null"], "items": table},
    }
    return {"type": "object", "properties": sections, "additionalProperties": False}
