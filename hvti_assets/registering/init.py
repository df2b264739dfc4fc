"""Start a study in a folder of SAS files, and keep its data out of git."""

import re
from collections.abc import Iterable
from pathlib import Path

from hvti_assets.errors import HvtiError, file_errors
from hvti_assets.files.access import share_record
from hvti_assets.files.disk import entries
from hvti_assets.files.yaml_io import dump_yaml
from hvti_assets.registry.config import CONFIG_NAME, MAIN, read_config
from hvti_assets.registry.git import GitError, repository_of, run_git
from hvti_assets.registry.layout import INBOX_NAME, MANIFEST_NAME, find_layout
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.registry.version import SCHEMA, SIDECAR
from hvti_assets.sources.formats import FORMATS, SAS_SUFFIXES

# The `.gitignore` that keeps a study's data out of git, and its `.gitattributes`.

_OTHER_TABLES = (
    *(".xls", ".xlsm", ".xlsb", ".ods", ".rdata", ".rda", ".qs", ".fst", ".feather", ".arrow"),
    *(".psv", ".tab", ".dat", ".zsav", ".por", ".xport", ".cport", ".sd2", ".pkl", ".pickle"),
    *(".sqlite", ".db", ".duckdb", ".mdb", ".accdb", ".dbf"),
)
"""Like those that we read, these are ignored with any further suffix too, as in dm.xls.bak."""
_OTHER_DATA = (
    *(".sas7b*", ".build.yml", ".lck", ".log", ".lst", ".rhistory", ".bak"),
    *(".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar", ".tar"),
)
_PROGRAMS = (".sas", ".r", ".qmd", ".sql")

_FIRST_LINE = "# Patient data stays out of git. `hvti init --git-files` rewrites these lines."
_LAST_LINE = "# End of the lines that hvti writes."
_OUR_LINES = re.compile(f"{re.escape(_FIRST_LINE)}.*?{re.escape(_LAST_LINE)}".encode(), re.DOTALL)

_ATTRIBUTES = (
    f"# Changing line ends would break their checksums.\n*{SCHEMA} -text\n*{SIDECAR} -text".encode()
)


def write_git_files(root: Path, datasets_folder: str | None) -> None:
    """Write our lines, or bring them up to date. The user's own lines stay."""
    with file_errors(f"write the git files of {root}"):
        path, lines = root / ".gitignore", _ignore_lines(datasets_folder, FORMATS)
        text = _read(path)
        if lines not in text and _OUR_LINES.search(text):
            path.write_bytes(_OUR_LINES.sub(lambda _: lines, text, count=1))
        _append(path, lines)
        _append(root / ".gitattributes", _ATTRIBUTES)


def git_files_notice(study: StudyFolder) -> str | None:
    """Say what to do if git could be given this study's data."""
    path, pipeline = study.root / ".gitignore", study.config.pipeline
    with file_errors(f"read {path}"):
        text = _read(path)
    # Lines from a release that read fewer formats still serve a study that has none of the others.
    in_use = {dataset.delivery.suffix for dataset in study.datasets.values()} & FORMATS.keys()
    needed = _ignore_lines(pipeline.datasets_folder, in_use)
    if set(needed.splitlines()) <= set(text.splitlines()):
        return None
    if text:
        return "Its .gitignore is out of date, and lets data into git: `hvti init --git-files`."
    if pipeline.git or (repository_of(study.root) and not _is_ignored_from_above(study)):
        return "Its data is not ignored by git: `hvti init --git-files`."
    return None


def _is_ignored_from_above(study: StudyFolder) -> bool:
    folder = study.layout.folder
    place = Path() if folder.is_symlink() else folder.relative_to(study.root)
    try:
        run_git(study.root, "check-ignore", "--quiet", "--no-index", str(place / "any.parquet"))
    except GitError:
        return False
    return True


def _ignore_lines(datasets_folder: str | None, suffixes: Iterable[str]) -> bytes:
    lines = [_FIRST_LINE, f"{INBOX_NAME}/"]
    for suffix in dict.fromkeys([*suffixes, *_OTHER_TABLES]):
        lines += [f"*{_in_any_case(suffix)}", f"*{_in_any_case(suffix)}.*"]
    lines += [f"*{_in_any_case(suffix)}" for suffix in _OTHER_DATA]
    lines += [f"!*{SCHEMA}", "!requirements.txt"]
    programs = [_in_any_case(suffix) for suffix in _PROGRAMS]
    folders = ["[Dd]atasets", "00_[Dd]atasets"]
    if datasets_folder not in (None, ".", "datasets", "00_datasets"):
        folders.append(re.sub(r"([*?\[ ])", r"\\\1", datasets_folder or ""))
    lines.append("# In these folders, all is data but our own records and programs.")
    for folder in folders:
        lines += _all_but(folder, [SCHEMA, SIDECAR, *programs])
    lines += ["!/[Ii]nput_files/", *_all_but("[Ii]nput_files", programs)]
    lines += [f"{MANIFEST_NAME}.lock", ".hvti-*", _LAST_LINE]
    return "\n".join(lines).encode()


def _all_but(folder: str, suffixes: list[str]) -> list[str]:
    return [f"/{folder}/**", f"!/{folder}/**/", *(f"!/{folder}/**/*{kept}" for kept in suffixes)]


def _in_any_case(text: str) -> str:
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", text)


def _read(path: Path) -> bytes:
    """Read a file with Unix line ends, which git may have changed. An absent one is empty."""
    return path.read_bytes().replace(b"\r\n", b"\n") if path.exists() else b""


def _append(path: Path, lines: bytes) -> None:
    text = _read(path)
    if lines not in text:
        with path.open("ab") as file:
            file.write((b"\n" if text else b"") + lines + b"\n")
        if not text:
            share_record(path, path.parent)


# A new study

_HINTS = """
# Every .sas7bdat and .xpt file in the datasets folder is a dataset. To go further:
#
# key: pid                # the main dataset's; a table in which it repeats is refused
# analysis_sets:
#   adults:
#     id: pid
#     vars: [pid, age]
#     exclude:
#       - {reason: Under 18, when: age < 18}
"""


def init_study(root: Path) -> None:
    """Write `_study.yml`, `.gitignore` and `.gitattributes`. No data file is moved."""
    with file_errors(f"start a study in {root}"):
        if (root / CONFIG_NAME).exists():
            raise HvtiError(
                f"{root} is already a study. Edit its {CONFIG_NAME}, or run `hvti init "
                "--git-files` to keep its data out of git."
            )
        root.mkdir(parents=True, exist_ok=True)
        files, loose = _sas_files(find_layout(root).folder), _sas_files(root)
        config: dict[str, object] = {"study": root.name}
        if main := next((file for file in files or loose if file.stem.lower() == MAIN), None):
            config["built"] = main.name
        if loose and not files:
            config["pipeline"] = {"datasets_folder": "."}
        write_git_files(root, None)
        (root / CONFIG_NAME).write_bytes(dump_yaml(config) + _HINTS.encode())
        share_record(root / CONFIG_NAME, root)


def update_git_files(root: Path) -> None:
    """Write only `.gitignore` and `.gitattributes`, in a folder that need not be a study yet."""
    is_study = (root / CONFIG_NAME).exists()
    write_git_files(root, read_config(root).pipeline.datasets_folder if is_study else None)


def _sas_files(folder: Path) -> list[Path]:
    return [path for path in map(Path, entries(folder)) if path.suffix.lower() in SAS_SUFFIXES]
