"""The `hvti` command."""

import click

from hvti_assets.cli import reading, starting, writing


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hvti-assets")
def main() -> None:
    """Keep immutable, checksummed versions of a study's SAS data."""


for _module in (starting, reading, writing):
    for _command in vars(_module).values():
        if isinstance(_command, click.Command):
            main.add_command(_command)
