"""The `hvti` command."""

import atexit
import gc
import os

import click

from hvti_assets.cli import patients, read, search, start, write


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hvti-assets")
def main() -> None:
    """Keep immutable, checksummed versions of a study's SAS data."""
    # Collecting the libraries' objects, as they load and at exit, would add a third of a second.
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)
    # We do no linear algebra, and its idle threads spin on the cores as NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Pydantic would search every installed package for plugins, of which we use none.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")


for _module in (start, read, search, write, patients):
    for _command in vars(_module).values():
        if isinstance(_command, click.Command):
            main.add_command(_command)
