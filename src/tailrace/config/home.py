"""Where Tailrace keeps what it stores."""

import os
from pathlib import Path


def tailrace_home() -> Path:
    """`$TAILRACE_HOME`, or the platform's folder for a user's data. It may not exist yet."""
    if chosen := os.environ.get("TAILRACE_HOME"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("tailrace")
