"""`tailrace collect`"""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailrace.cli._parsing import PATH, choice, tailrace_command
from tailrace.cli._spark_flags import spark_flags

if TYPE_CHECKING:
    from tailrace.api.collect import CollectedStream, CollectProgress


@tailrace_command("collect")
@click.argument("spec", type=PATH, required=False)
@click.option(
    "--date", metavar="DAY[..DAY]", default="yesterday", help="A UTC day, or A..B to backfill.  [default: yesterday]"
)
@click.option("--fout", metavar="DIR", help="Each stream goes to DIR/<Stream>/YYYY/MM/DD: local, hdfs:// or s3://.")
@click.option("--root", metavar="DIR", help="Where relative paths start.  [default: the folder of SPEC, else hdfs:///]")
@click.option("--streams", metavar="A,B", multiple=True, help="Collect only these streams.")
@click.option("--format", type=choice("csv", "json", "parquet"), help="[default: csv]")
@click.option("--changed", is_flag=True, help="Skip days whose inputs, catalogues and definition are unchanged.")
@click.option("--dry-run", is_flag=True, help="Read, check and count each day, but publish nothing.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print a JSON line for each stream and day, in place of the table."
)
@click.option("--allow-empty", is_flag=True, help="Let a day without rows replace one that has some.")
@click.option("--max-rejects", metavar="N|N%", help="Fail a stream over this.  [default: over both 1% and 10, or half]")
@click.option("--inst", metavar="NAME", help="The catalogue's instance: for CMS, global or phys01 to phys03.")
@click.option("--uniform", is_flag=True, help="Give every stream the same columns.")
@click.option("--memory", metavar="SIZE", default="1GB", show_default=True, help="In all; on Spark, for each task.")
@click.option("--workers", metavar="N", help="[default: one for each core, as far as --memory allows]")
@click.option("--cache-size", metavar="SIZE", default="16GB", show_default=True, help="For catalogues; 0 keeps none.")
@spark_flags
@click.option("--print", "only_print", is_flag=True, help="Print the CMS collection file, to read or change.")
@click.option("--verbose", "-v", is_flag=True, help="Show each stage's time and counts, and Spark's log.")
def command(spec: Path | None, only_print: bool, as_json: bool, verbose: bool, **options: Any) -> None:
    """Write a day of logs as typed, joined tables.

    SPEC is a collection file. Without it, the built-in CMS collection is run. A stream that fails keeps its old day,
    and the others are still published.
    """
    gc.set_threshold(100_000)  # garbage collection during the imports would take a tenth of the start-up time
    from tailrace.api.collect import collection_text, run_collection

    if only_print:
        sys.stdout.write(collection_text(spec))
        return
    results: list[CollectedStream] = []
    try:
        with _showing_progress(verbose) as on_progress:
            run_collection(spec, on_progress=on_progress, on_result=results.append, verbose=verbose, **options)
    finally:
        if results:
            print("\n".join(result.as_json() for result in results) if as_json else account_table(results), flush=True)
        for result in results:
            for warning in result.warnings:
                print(f"{result.stream} {result.day}: {warning}", file=sys.stderr)


@contextmanager
def _showing_progress(verbose: bool) -> Iterator[Callable[["CollectProgress"], None]]:
    def log(progress: "CollectProgress") -> None:
        if verbose and progress.summary is not None:
            line = f"{progress.day} {progress.stage:<8}{progress.seconds:7.2f} s  {progress.summary}\n"
            sys.stderr.write(line)  # one write, since several threads report

    if not sys.stderr.isatty():
        yield log
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=1)

        def show(progress: "CollectProgress") -> None:
            log(progress)
            bar.update(task, description=f"{progress.day} {progress.stage}", completed=progress.share)

        yield show


def account_table(results: list["CollectedStream"]) -> str:
    from tailrace.api.collect import COUNTS

    rows = [["stream", "day", *COUNTS, ""]]
    for result in results:
        manifest = result.manifest
        counts = [f"{getattr(manifest, name):,}" if manifest else "-" for name in COUNTS]
        folder = str(result.folder).removeprefix(f"{Path.cwd()}/")
        rows.append(
            [result.stream, str(result.day), *counts, folder if result.status == "published" else result.status]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = ["<", "<", *">" * len(COUNTS), "<"]
    lines = (
        "  ".join(f"{cell:{alignment}{width}}" for cell, alignment, width in zip(row, alignments, widths, strict=True))
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)
