# TRANSITIONAL: records.spans -> records.splits
from tailrace.records.splits import LineCounter, load

__all__ = ["LineCounter", "load"]
