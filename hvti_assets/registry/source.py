"""How a dataset's working files stand to what is registered."""

from contextlib import suppress
from typing import Any, Literal

from hvti_assets.errors import HvtiError
from hvti_assets.files.fingerprint import Stamp, sample_sha256, stamp
from hvti_assets.progress import Progress, quiet
from hvti_assets.registry.config import MAIN, MAIN_ALIAS, canonical
from hvti_assets.registry.datasets import Dataset
from hvti_assets.registry.deliveries import Delivery
from hvti_assets.registry.study_folder import StudyFolder
from hvti_assets.sources.sas.catalog import catalog_paths, labels_outdated

FileState = Literal["new", "current", "waiting", "missing"]

_SIZE_PRECISION = 1e-6  # R keeps about 7 digits of a size.


def dataset_state(
    study: StudyFolder, dataset: Dataset, may_remember: bool = False, progress: Progress = quiet
) -> FileState:
    """Hash the working files and compare. With `may_remember`, an earlier hash may serve."""
    return state_given(dataset, pending_deliveries(study, dataset, may_remember, progress))


def state_given(dataset: Dataset, pending: list[Delivery]) -> FileState:
    if not dataset.is_derived and not dataset.source.exists():
        return "missing"
    if dataset.entry is None:
        return "new"
    return "waiting" if pending else "current"


def pending_deliveries(
    study: StudyFolder, dataset: Dataset, may_remember: bool = False, progress: Progress = quiet
) -> list[Delivery]:
    """Return the working files that registering would read, oldest first."""
    now = None if dataset.is_derived else stamp(dataset.source)
    if now is None:
        return []
    *earlier, latest = dataset.deliveries
    pending = [one for one in earlier if not _is_past(dataset, one, progress)]
    if _latest_is_pending(study, dataset, now, may_remember, progress):
        pending.append(latest)
    elif earlier and rereading_cause(study, dataset):
        pending += [d for d in earlier if d.checksum(True) == dataset.registered_sha256][-1:]
    return pending


def _is_past(dataset: Dataset, delivery: Delivery, progress: Progress) -> bool:
    """Say whether a delivery that the inbox keeps has had its turn."""
    if not (dataset.versions or dataset.withdrawn):
        return False
    checksum, current = delivery.checksum(True, progress), dataset.current
    if checksum in (dataset.registered_sha256, *(gone.source_sha256 for gone in dataset.withdrawn)):
        return True
    # If it brings an earlier version's bytes after the current one, it is a step back.
    is_early = current is not None and str(delivery.dated()) <= current.date
    earlier = (version for version in dataset.versions if version.source_sha256 == checksum)
    return any(is_early or version.file == delivery.label for version in earlier)


def _latest_is_pending(
    study: StudyFolder, dataset: Dataset, now: Stamp, may_remember: bool, progress: Progress
) -> bool:
    entry, current, latest = dataset.entry, dataset.current, dataset.delivery
    if entry is None:
        return True
    if entry.is_judged_by_stamp:
        return not looks_registered(dataset, now)
    # The current version's own file may have left the inbox, or have been accepted out of turn.
    if (latest.day or len(dataset.deliveries) > 1) and current and current.file != latest.label:
        earlier = {version.source_sha256 for version in dataset.versions} - {current.source_sha256}
        if latest.checksum(may_remember, progress) in earlier:
            return not _is_past(dataset, latest, progress)
    if rereading_cause(study, dataset) or size_differs(dataset, now) or _ends_differ(dataset):
        return True
    return latest.checksum(may_remember, progress) != dataset.registered_sha256


def registered_settings(dataset: Dataset) -> dict[str, Any]:
    """Return the reading settings of the current version. One that R wrote is taken as it is."""
    current = dataset.current
    return (current.record.settings or {}) if current and current.is_ours else dataset.settings


def settings_changed(dataset: Dataset) -> bool:
    return registered_settings(dataset) != dataset.settings


def rereading_cause(study: StudyFolder, dataset: Dataset) -> str | None:
    """Say why the registered bytes might now give another table."""
    if settings_changed(dataset):
        return f"The settings for reading {dataset.delivery.label} have changed"
    current, source = dataset.current, dataset.source
    if current is None or not current.is_ours or not catalog_paths(source, dataset.options):
        return None
    from hvti_assets.registry.stored import open_version

    # A damaged version is for `verify` to report.
    with suppress(HvtiError), open_version(study, current, "never", with_codes=False) as opened:
        if labels_outdated(source, dataset.options, opened.columns):
            return f"The format catalog's labels for {source.name} have changed"
    return None


def size_differs(dataset: Dataset, now: Stamp) -> bool:
    size = dataset.entry.source_size if dataset.entry else None
    if size is None or dataset.delivery.is_packed:
        return False
    return abs(size - now.size) > size * _SIZE_PRECISION


def _ends_differ(dataset: Dataset) -> bool:
    then = dataset.current.record.get("sample_sha256") if dataset.current else None
    return bool(then) and not dataset.delivery.is_packed and then != sample_sha256(dataset.source)


def looks_registered(dataset: Dataset, now: Stamp) -> bool:
    """Say whether size and modification time are as recorded. That proves nothing."""
    then = dataset.entry.source_mtime if dataset.entry else None
    same_time = then is not None and abs(then - now.mtime_ns / 1e9) < 1e-3
    return same_time and not size_differs(dataset, now)


def parent_versions(study: StudyFolder, dataset: Dataset) -> dict[str, Any]:
    """Return a combined dataset's parents' versions as R records them; None where there is none."""
    if dataset.is_derived:
        return {}
    return {
        MAIN_ALIAS if parent.name == MAIN else parent.name: (
            parent.entry.name_as_parent if parent.entry else None
        )
        for parent in map(study.dataset, dataset.parents)
    }


def outdated_parents(study: StudyFolder, dataset: Dataset) -> list[str]:
    """Name the parents that have moved on since a combined dataset was registered."""
    if dataset.entry is None or dataset.is_derived:
        return []
    recorded = dataset.entry.record.parent_versions
    then = {canonical(k): v for k, v in recorded.items()} if isinstance(recorded, dict) else {}
    return [name for name in dataset.parents if not is_current(study.dataset(name), then.get(name))]


def is_current(dataset: Dataset, reference: str | None) -> bool:
    """Say whether a version's name or checksum, or its source's checksum, is the current one's."""
    current = dataset.current
    names = (current.parquet, current.sha256) if current else ()
    return reference is not None and reference in (*names, dataset.registered_sha256)
