"""Keeping secrets off command lines, and off the network unless Spark authenticates and encrypts its connections."""

import os
import re
from collections.abc import Callable, Mapping

from tailrace.config.environment import REFERENCE
from tailrace.errors import InvalidInput

AUTH_SECRET = "spark.authenticate.secret"

_SECRET_WORD = r"secret|passw(?:or)?d|token|(?:access|account|api|private)[._-]?key|credential|jaas\.config|\.key\.pem"
_SECRET_NAME = re.compile(_SECRET_WORD, re.IGNORECASE)
_NAME_OF_A_REFERENCE = re.compile(r"(?:provider|class|file|path|url|enabled|interval|type)$", re.IGNORECASE)
_SECRET_IN_VALUE = re.compile(rf"://[^\s/@:]*:[^\s/@]+@|(?:{_SECRET_WORD})\s*=\s*\S", re.IGNORECASE)
_ALWAYS_ON_A_COMMAND_LINE = re.compile(r"spark\..*\.(?:extra|default)JavaOptions|spark\.jars\.repositories")
_NOT_NEEDED_AT_LAUNCH = ("spark.tailrace.", "spark.executorEnv.", "spark.yarn.appMasterEnv.", "spark.sql.")

_AUTHENTICATE = "spark.authenticate"
_TLS = "spark.ssl.rpc.enabled"
_AES = {
    "spark.network.crypto.enabled": "true",
    "spark.network.crypto.saslFallback": "false",  # or a peer without AES would be spoken to in the clear
}
_ENCRYPT_SPILLS = "spark.io.encryption.enabled"  # a task's code, which holds the secrets, is a block that may spill
_SEND_NO_KEYS = "AWS keys are not sent if they are in ~/.aws/credentials and not in the environment."

Setting = Callable[[str], str | None]


def is_secret(key: str, value: str) -> bool:
    """Judge a setting or a variable by its name, as `spark.redaction.regex` does, and by a login in its value."""
    is_named = _SECRET_NAME.search(key) and not _NAME_OF_A_REFERENCE.search(key) and value not in ("", "true", "false")
    return bool(is_named or _SECRET_IN_VALUE.search(value))


def is_safe_on_command_line(key: str, value: str) -> bool:
    """Every user of the machine can read Java's command line. Some settings may hold a secret under any name."""
    return not (is_secret(key, value) or key.startswith(_NOT_NEEDED_AT_LAUNCH))


def secret_problem(key: str, value: str) -> str | None:
    if unset := [name for name in REFERENCE.findall(value) if not os.environ.get(name)]:
        return f"{key}: the environment variable {unset[0]} is not set, or is empty."
    if _ALWAYS_ON_A_COMMAND_LINE.fullmatch(key) and _SECRET_IN_VALUE.search(with_variables(value)):
        remedy = "a file named by spark.jars.ivySettings" if "jars" in key else "a file, and give @FILE as the option"
        return f"{key} holds a secret, which Spark would put on Java's command line. Put it in {remedy}."
    return None


def with_variables(value: str) -> str:
    """Any other `${...}` stays, since Spark has references of its own."""
    return REFERENCE.sub(lambda reference: os.environ.get(reference[1], ""), value)


def secrets_in(values: Mapping[str, str]) -> list[str]:
    """The names of the settings or variables that are secrets for executors. Spark's own secret is never sent."""
    return sorted(key for key, value in values.items() if key != AUTH_SECRET and is_secret(key, value))


def protection(master: str, sent: list[str], given: Mapping[str, str], setting: Setting) -> dict[str, str]:
    """Return the settings under which secrets may be sent. `given` are the user's, and `setting` has the site's too."""
    needed = {_AUTHENTICATE: "true", **({} if _is_on(setting, _TLS) else _AES)}
    for key, value in needed.items():
        if given.get(key, value).lower() != value:
            raise InvalidInput(f"--conf: {key} must be {value}, as {sent[0]} goes to the executors. {_SEND_NO_KEYS}")
    if master.startswith("local-cluster") and not setting(AUTH_SECRET):
        needed[AUTH_SECRET] = os.urandom(32).hex()
    elif master.startswith("spark://") and not setting(AUTH_SECRET):  # YARN and Kubernetes make one for each job
        raise InvalidInput(
            f"{sent[0]} would travel to the executors in the clear. Start the master and the workers with "
            f"{_AUTHENTICATE}, spark.network.crypto.enabled and an {AUTH_SECRET}, and give the same secret here. "
            f"{_SEND_NO_KEYS}"
        )
    return needed | {_ENCRYPT_SPILLS: setting(_ENCRYPT_SPILLS) or "true"}


def check_protected(sent: list[str], setting: Setting) -> None:
    """Refuse to send secrets through a running session of the caller's that would not protect them."""
    encryptions = (_TLS, "spark.network.crypto.enabled", "spark.authenticate.enableSaslEncryption")
    if not (_is_on(setting, _AUTHENTICATE) and any(_is_on(setting, key) for key in encryptions)):
        raise InvalidInput(
            f"{sent[0]} would travel to the executors in the clear. Build the SparkSession with {_AUTHENTICATE} and "
            f"spark.network.crypto.enabled. {_SEND_NO_KEYS}"
        )


def _is_on(setting: Setting, key: str) -> bool:
    return (setting(key) or "").strip().lower() == "true"
