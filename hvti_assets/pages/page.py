"""Fill a template, and save the page or show it. Its libraries load only when one is made."""

import html
import shutil
import tempfile
import time
import webbrowser
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from hvti_assets.errors import HvtiError, file_errors, warn
from hvti_assets.files.private_file import private_draft, require_free
from hvti_assets.progress import in_kernel
from hvti_assets.tables import plain

if TYPE_CHECKING:
    from jinja2 import Environment

Kind = Literal["review", "codebook"]

SUFFIXES = (".html", ".htm")

_FOLDER_PREFIX = "hvti-page-"
_KEPT_SECONDS = 3600
"""A page that was opened is removed by the first one that is opened after this long."""


class Page(NamedTuple):
    kind: Kind
    text: str

    def save(self, path: Path) -> Path:
        check_target(path, self.kind)
        with private_draft(path, f"a {self.kind}", lambda old: kind_of(old) == self.kind) as draft:
            draft.write_text(self.text, "utf-8", "replace")
        return path

    def open(self, path: Path | None = None) -> Path:
        """Show it in the browser, from a private temporary file unless a path is given."""
        if path is None:
            with file_errors("write the page"):
                _remove_earlier_pages()
                path = Path(tempfile.mkdtemp(prefix=_FOLDER_PREFIX), f"{self.kind}.html")
        self.save(path)
        if not webbrowser.open(path.resolve().as_uri()):
            warn(f"No browser could be started. Open {path} in one.")
        return path

    def show(self) -> Path | None:
        """Show it in the notebook, whose kernel may be on another machine, or else in a browser."""
        if not in_kernel():
            return self.open()
        from IPython.display import display_html

        display_html(self.as_frame(), raw=True)  # type: ignore[no-untyped-call]
        return None

    def as_frame(self) -> str:
        """Return it for a notebook, in a frame that keeps its styles to itself."""
        return (
            f'<iframe title="{self.kind}" sandbox="allow-scripts" '
            f'style="width:100%;height:640px;border:1px solid #ccc" '
            f'srcdoc="{html.escape(self.text)}"></iframe>'
        )


def render(kind: Kind, **facts: object) -> Page:
    return Page(kind, _templates().get_template(f"{kind}.html").render(kind=kind, **facts))


def check_target(path: Path, kind: Kind) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise HvtiError(f"Cannot write the page as {path.name}. End its name with .html.")
    require_free(path, f"a {kind}", lambda old: kind_of(old) == kind)


def kind_of(path: Path) -> Kind | None:
    """Say which of our pages a file is, if it is one."""
    with path.open("rb") as file:
        start = file.read(256)
    kinds: tuple[Kind, ...] = ("review", "codebook")
    return next((kind for kind in kinds if f'content="hvti-assets {kind}"'.encode() in start), None)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["plain"] = plain
    return templates


def _remove_earlier_pages() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_FOLDER_PREFIX}*"):
        with suppress(OSError):  # It is another account's.
            if time.time() - folder.lstat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(folder)
