"""What the commands that can run on Spark need before they start it."""

from tailrace.config.environment import REFERENCE
from tailrace.spark.secrets import is_secret


def has_literal_secret(setting: str) -> bool:
    """Whether `KEY=VALUE` holds a secret itself, and not a reference such as `${ENV.NAME}`."""
    key, _, value = setting.partition("=")
    return is_secret(key, value) and not REFERENCE.search(value)
