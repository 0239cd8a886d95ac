# TRANSITIONAL: inputs.steps -> reading, inputs.watch -> watching, make_input -> settings.create_input
from typing import Any


def make_input(settings: Any, context: Any) -> Any:
    return settings.create_input(context)
