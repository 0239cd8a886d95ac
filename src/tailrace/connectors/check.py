from collections.abc import Sequence

from tailrace.connectors.settings import InputSettings, KafkaSettings, OutputSettings


def check_connectors(
    inputs: Sequence[InputSettings],
    outputs: Sequence[OutputSettings],
    kafka: KafkaSettings | None,
    on_failure: Sequence[OutputSettings] = (),
) -> None:
    """Raises `InvalidInput` with every problem."""
