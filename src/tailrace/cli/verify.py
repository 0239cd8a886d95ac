import click

from tailrace.cli._output import say
from tailrace.cli._parsing import BUCKET, tailrace_command
from tailrace.errors import TailraceError


@tailrace_command("verify")
@click.argument("name", type=BUCKET)
@click.option("--repair", is_flag=True, help="Set the damage aside, and rebuild what can be rebuilt. Deletes nothing.")
def command(name: str, repair: bool) -> None:
    """Check every stored file of a bucket, and list the damaged ones. The exit status is 1 if damage remains.

    The bucket may run during a check, but not during a repair.
    """
    from tailrace.api.verify import count_of, remedy, verify_bucket

    found = verify_bucket(name, repair=repair)
    for line in [*(damage.describe() for damage in found.damage), *found.repairs]:
        click.echo(line)
    if found.damage and not repair:
        files = f"{len(found.damage):,} damaged file{'s' * (len(found.damage) > 1)}"
        raise TailraceError(f"{found.bucket} has {files}. {remedy(found.damage[0].folder)}")
    totals = {lost.stream: 0 for lost in found.lost}
    for lost in found.lost:
        totals[lost.stream] += lost.records
    gaps = ", ".join(f"{count_of(count)} of {found.bucket}:{stream}" for stream, count in totals.items())
    outcome = "is repaired" if found.damage or found.repairs else "has no damage"
    say(f"{found.bucket} {outcome}.{gaps and f' Lost to damage: {gaps}.'}")
