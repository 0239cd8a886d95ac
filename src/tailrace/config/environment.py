"""`${ENV.NAME}` in a setting."""

import os
import re

REFERENCE = re.compile(r"\$\{ENV\.([A-Za-z_]\w*)\}")
_MISSPELT_REFERENCE = re.compile(r"\$\{(?!ENV\.[A-Za-z_]\w*\})(?i:env[.:])?(\w*)")


def referenced_values(text: str) -> dict[str, str]:
    """Map each reference in the text to its variable's value. Raises `ValueError` for one that has none."""
    if misspelt := _MISSPELT_REFERENCE.search(text):
        raise ValueError(f"write an environment variable as ${{ENV.{misspelt[1] or 'NAME'}}}.")
    # A secret that came from a file often has that file's last newline.
    values = {reference: os.environ.get(reference[1], "").rstrip("\r\n") for reference in REFERENCE.finditer(text)}
    for reference, value in values.items():
        if not value:
            raise ValueError(f"the environment variable {reference[1]} is not set, or is empty.")
    return {reference[0]: value for reference, value in values.items()}


def with_variables(text: str) -> str:
    values = referenced_values(text)
    return REFERENCE.sub(lambda reference: values[reference[0]], text)
