"""What must be true before a bucket's connectors start, beyond what each one's settings say. Nothing is contacted."""

from collections.abc import Iterator, Sequence

from tailrace.connectors.glob import Glob
from tailrace.connectors.outputs import identity
from tailrace.connectors.secrets import ExpandedPath
from tailrace.connectors.settings import InputSettings, KafkaSettings, KafkaTopic, OutputSettings
from tailrace.errors import Problem, Problems


def check_connectors(
    inputs: Sequence[InputSettings],
    outputs: Sequence[OutputSettings],
    kafka: KafkaSettings | None,
    on_failure: Sequence[OutputSettings] = (),
) -> None:
    """Raises `InvalidInput` with every problem."""
    problems = Problems(map(Problem, (*_repeats(inputs, outputs), *_loops(inputs, outputs))))
    entries: list[InputSettings | OutputSettings] = [*inputs, *outputs, *on_failure]
    for entry in entries:
        with problems.gathering():
            if entry.kafka:
                _check_kafka(entry.kafka, kafka)
            elif isinstance(entry, OutputSettings) and entry.notify:
                from tailrace.connectors.outputs.notify import load_service

                load_service(entry.notify)
    problems.raise_any()


def _check_kafka(settings: KafkaTopic, default: KafkaSettings | None) -> None:
    from tailrace.connectors.kafka import Topic

    Topic.of(settings, default, "/any").check_options()


def _repeats(inputs: Sequence[InputSettings], outputs: Sequence[OutputSettings]) -> Iterator[str]:
    """Two connectors that cannot be told apart would share one position."""
    places = [(entry.file, entry.bucket, entry.kafka and (entry.kafka.topic, entry.kafka.brokers)) for entry in inputs]
    for index, place in enumerate(places):
        if (first := places.index(place)) < index:
            yield f"inputs[{index}] reads the same as inputs[{first}]. Remove one."
    identities = [identity(entry) for entry in outputs]
    for index, each in enumerate(identities):
        if (first := identities.index(each)) < index:
            yield f"outputs[{index}] cannot be told from outputs[{first}]. Give each a name of its own."


def _loops(inputs: Sequence[InputSettings], outputs: Sequence[OutputSettings]) -> Iterator[str]:
    for input_index, source in enumerate(inputs):
        for output_index, target in enumerate(outputs):
            if _is_matched(target.file, source.file) or _is_same_topic(target.kafka, source.kafka):
                yield f"inputs[{input_index}] would read what outputs[{output_index}] writes, without end."


def _is_matched(file: ExpandedPath | None, glob: ExpandedPath | None) -> bool:
    return bool(file and glob and Glob(glob).matches(file.folder / file.value))


def _is_same_topic(one: KafkaTopic | None, other: KafkaTopic | None) -> bool:
    return bool(one and other and (one.topic, one.brokers) == (other.topic, other.brokers))
