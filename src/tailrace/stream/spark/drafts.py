"""Output that executors write. Each attempt at a unit has a draft of its own, and the driver takes the winner's."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from secrets import token_hex
from typing import Any

from tailrace.fs import AnyPath, writing
from tailrace.fs.local import zstd
from tailrace.stream.spark.blocks import Parcel, Report, to_arrow
from tailrace.stream.spark.splits import check_shared


@dataclass(frozen=True)
class Drafts:
    folder: AnyPath
    is_shortcut: bool = False
    """Whether the output may go through Spark after all, from an executor that cannot write to the folder."""

    def write(self, parcels: Iterable[Parcel]) -> Iterator[Parcel]:
        """Take the output out of the parcels."""
        if self.is_shortcut and not os.access(str(self.folder), os.W_OK):
            yield from parcels
            return
        for _, same_unit in groupby(parcels, attrgetter("unit")):
            draft, file = Report(), None
            with ExitStack() as stack:
                for parcel in same_unit:
                    report = Report.unpack(parcel.body)
                    if report.output and not file:
                        check_shared(self.folder)
                        draft.draft = token_hex(16)
                        file = stack.enter_context(writing(self.folder / draft.draft))
                    if file:
                        file.write(report.output)
                    draft.written += report.written
                    report.output, report.written = b"", 0
                    yield parcel._replace(body=report.pack())
            yield parcel._replace(page=-1, body=draft.pack())


def delivered(parcels: Iterable[Parcel], drafts: Drafts | None) -> Iterator[Any]:
    """The end of the last stage. What the driver must hear of is compressed, as Spark copies it half a dozen times."""
    left = drafts.write(parcels) if drafts else parcels
    news = (parcel for parcel in left if Report.unpack(parcel.body) != Report())
    return to_arrow(parcel._replace(body=zstd.compress(parcel.body, 1)) for parcel in news)
