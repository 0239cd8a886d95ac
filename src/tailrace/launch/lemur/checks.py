"""Checks on a Clojure file that run before its code does: Java interop, which needs a JVM, and misspelled forms."""

import re
from collections.abc import Iterable, Iterator

from tailrace.errors import Problem, Problems
from tailrace.launch.lemur.reader import Form
from tailrace.launch.planner.lint import near_match

_CALL = re.compile(r"\.[\w-]*|\.\.|[\w.$]+\.|new|proxy|memfn|gen-class|bean")
_STATIC_MEMBER = re.compile(r"([\w.]+\.)?[A-Z][\w$]*/.+|javax?\.[\w.$]+")
_REPLACEMENTS = {
    "System/getenv": '"${ENV.NAME}"',
    "System/exit": "(quit :exit-code n)",
    "System/getProperty": '"${username}" or "${ENV.NAME}"',
    "Integer/parseInt": "parse-long",
    "Long/parseLong": "parse-long",
    "Integer.": "parse-long",
    "Double/parseDouble": "parse-double",
    "Exception.": "ex-info",
    "RuntimeException.": "ex-info",
    "IllegalArgumentException.": "ex-info",
    ".getMessage": "ex-message",
    "Date.": "util/time-str",
    "java.util.Date.": "util/time-str",
    ".toUpperCase": "s/upper-case",
    ".toLowerCase": "s/lower-case",
    ".startsWith": "s/starts-with?",
    ".endsWith": "s/ends-with?",
}
_MAIN_FORMS = (
    "defcluster",
    "defstep",
    "catch-args",
    "use-base",
    "fire!",
    "add-profiles",
    "add-validators",
    "add-hooks",
)
_THREADING = ("->", "->>", "doto", "some->", "some->>")


def java_interop(forms: Iterable[Form], source: str) -> Iterator[Problem]:
    for top in forms:
        if top.head in ("ns", "import"):
            continue  # a class that is imported and never used does no harm
        for form in top.walk():
            for name, shown in _java_names(form):
                instead = (
                    f"Write {_REPLACEMENTS[name]} instead." if name in _REPLACEMENTS else "Write it in plain Clojure."
                )
                written = " ".join(source[shown.start : shown.end].split())
                yield shown.location.problem(f"{written[:80]} is Java interop, which Tailrace cannot run. {instead}")


def _java_names(form: Form) -> Iterator[tuple[str, Form]]:
    if form.head and (_CALL.fullmatch(form.head) or _STATIC_MEMBER.fullmatch(form.head)):
        yield form.head, form
    if isinstance(form.value, list):
        for inner in form.value[1:] if form.head else form.value:
            is_threaded_call = (
                form.head in _THREADING and inner.kind == "symbol" and "." in (inner.value[0], inner.value[-1])
            )
            if is_threaded_call or (inner.kind == "symbol" and _STATIC_MEMBER.fullmatch(inner.value)):
                yield inner.value, inner


def misspelled_forms(forms: list[Form], defined: set[str]) -> Problems:
    """Find misspelled top-level forms without starting the compiler, including forms that follow `fire!`."""
    return Problems(
        form.location.problem(f'unknown form "{form.head}". Did you mean "{intended}"?')
        for form in forms
        if form.head and form.head not in (*_MAIN_FORMS, *defined) and (intended := near_match(form.head, _MAIN_FORMS))
    )
