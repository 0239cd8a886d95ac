import json
from typing import Any

import click

from tailrace.cli._parsing import choice, tailrace_command

_KINDS = ("bucket", "stream", "collection", "job", "config")


@tailrace_command("schema")
@click.argument("kind", type=choice(*_KINDS), metavar="|".join(_KINDS))
def command(kind: Any) -> None:
    """Print the JSON Schema of a kind of file, with which an editor completes and explains its keys.

    \b
    Save it as bucket.schema.json, for example, and start a bucket file with:
    # yaml-language-server: $schema=bucket.schema.json
    """
    from tailrace.api.schemas import json_schema

    print(json.dumps(json_schema(kind), indent=2))
