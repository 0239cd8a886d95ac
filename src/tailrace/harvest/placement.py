"""`node_list_rules`, which say on which nodes a bucket may run."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tailrace.config.patterns import limited_search, parse_regex, too_slow


@dataclass(frozen=True)
class NodeRule:
    text: str
    admits: bool
    tests_labels: bool
    pattern: re.Pattern[str]
    is_regex: bool

    def matches(self, hostname: str, labels: Iterable[str]) -> bool:
        search = limited_search(self.pattern.pattern) if self.is_regex else self.pattern.search
        return any(map(search, labels if self.tests_labels else [hostname]))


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
    return NodeRule(text, not text.startswith("-"), unsigned.startswith("$"), compiled, bool(regex))


def exclusion_reason(rules: Sequence[NodeRule], hostname: str, labels: Sequence[str]) -> str | None:
    """Explain why the rules exclude a node, if they do. A node must match a plus rule, if any, and no minus rule."""
    matching = []
    for rule in rules:
        try:
            matching += [rule] if rule.matches(hostname, labels) else []
        except TimeoutError:
            return f"in node_list_rules, {too_slow(rule.text).removesuffix('.')}"
    if excluding := next((rule for rule in matching if not rule.admits), None):
        return f'the rule "{excluding.text}" in node_list_rules excludes {hostname}'
    if not matching and (admitting := [rule.text for rule in rules if rule.admits]):
        return f"{hostname} matches none of node_list_rules: {', '.join(admitting)}"
    return None
