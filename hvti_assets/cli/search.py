"""`hvti find`, which searches a study or a folder of them."""

from pathlib import Path

import click

from hvti_assets.cli.common import Output, json_option, place_option, reporting, several_at
from hvti_assets.cli.patients import find_patient


@click.command()
@click.argument("text", required=False)
@click.option(
    "--patient",
    is_flag=True,
    help="List the versions that hold a patient, whose id is asked for or piped in.",
)
@place_option
@json_option
@reporting
def find(out: Output, place: Path | None, text: str | None, patient: bool) -> None:
    """List the columns whose name or label has each word of TEXT, in any case.

    Exit 1 if a study or a table cannot be read.
    """
    from hvti_assets.health.search import find_columns
    from hvti_assets.registry.layout import Place, find_root

    if patient:
        return find_patient(out, place, text)
    if text is None:
        raise click.UsageError("Give the TEXT to look for, or --patient.")
    places = several_at(place) or [Place.of(find_root(place))]
    found, failures = find_columns(places, text)
    out.say(found)
    for failure in failures:
        out.complain(failure)
    return out.finish(found, bool(failures))
