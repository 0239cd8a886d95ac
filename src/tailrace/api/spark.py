"""What the commands that can run on Spark need before they start it."""

from tailrace.spark.secrets import VARIABLE, is_secret


def has_literal_secret(setting: str) -> bool:
    """Whether `KEY=VALUE` holds a secret itself, and not a reference such as `${ENV.NAME}`."""
    key, _, value = setting.partition("=")
    return is_secret(key, value) and not VARIABLE.search(value)
