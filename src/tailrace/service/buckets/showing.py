"""A bucket's status as a caller gets it: from the node that runs it, and without what the caller may not know."""

from dataclasses import replace

from tailrace.service.access import HIDDEN_PROBLEM, Caller
from tailrace.service.buckets.hosted import Hosted
from tailrace.service.buckets.status import BucketStatus
from tailrace.service.placement import Placement


def shown_status(hosted: Hosted, caller: Caller, placement: Placement) -> BucketStatus:
    status, may_quote_document = hosted.own_status(), bool(hosted.edit_problem)
    if status.state in ("standby", "stopped", "invalid") and (report := placement.reports().get(hosted.name)):
        status, may_quote_document = replace(report, problem=report.problem or status.problem), True
    elif status.state == "standby":
        status = replace(status, state="waiting")  # its node has only just taken it
    problem, error = status.problem, status.last_error
    if problem and may_quote_document and not caller.is_admin and (hosted.author is None or hosted.author.is_admin):
        problem = HIDDEN_PROBLEM
    return replace(
        status,
        problem=problem and hosted.hide_from(caller, problem),
        last_error=error and replace(error, message=hosted.hide_from(caller, error.message)),
        nodes=tuple(dict.fromkeys([*status.nodes, *placement.runners(hosted.name)])),
    )


def shown_report(report: BucketStatus, caller: Caller) -> BucketStatus:
    """Of a bucket that only another node's file defines. Without the document, its secrets cannot be masked."""
    return report if caller.is_admin else replace(report, problem=None, last_error=None)
