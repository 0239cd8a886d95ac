"""Whether a bucket may run on a node."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tailrace.config.values import parse_regex


@dataclass(frozen=True)
class NodeRule:
    text: str
    admits: bool
    tests_labels: bool
    pattern: re.Pattern[str]

    def matches(self, hostname: str, labels: Iterable[str]) -> bool:
        return any(map(self.pattern.search, labels if self.tests_labels else [hostname]))


def parse_rule(text: str) -> NodeRule:
    """`[+|-][$]pattern`, where the pattern is a glob on the whole name in any letter case, or `/regex/flags`."""
    unsigned = text[1:] if text.startswith(("+", "-")) else text
    pattern = unsigned.removeprefix("$")
    if not pattern:
        raise ValueError(f'"{text}" has no pattern.')
    if regex := re.fullmatch(r"/(.*)/([a-z]*)", pattern):
        compiled = parse_regex(f"(?{regex[2]}){regex[1]}" if regex[2] else regex[1])
    else:
        compiled = re.compile(rf"\A{fnmatch.translate(pattern)}", re.IGNORECASE)
    return NodeRule(text, not text.startswith("-"), unsigned.startswith("$"), compiled)


def refusal(rules: Sequence[NodeRule], hostname: str, labels: Sequence[str]) -> str | None:
    """Why the rules keep a bucket off a node. It must match a plus rule, if there is any, and no minus rule."""
    for rule in rules:
        if not rule.admits and rule.matches(hostname, labels):
            return f'the rule "{rule.text}" in node_list_rules excludes {hostname}'
    admitting = [rule for rule in rules if rule.admits]
    if admitting and not any(rule.matches(hostname, labels) for rule in admitting):
        return f"{hostname} matches none of node_list_rules: {', '.join(rule.text for rule in admitting)}"
    return None
