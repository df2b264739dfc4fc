"""Turn needed work into a run, unless one is under way or it has failed too often."""

import time
from collections.abc import Sequence

import dagster as dg

from hvti_assets.orchestration.item import WAITING
from hvti_assets.orchestration.naming import digest
from hvti_assets.orchestration.reconcile import Work
from hvti_assets.orchestration.steps import UNATTENDED

MAX_ATTEMPTS = 3
STUDY_TAG = "hvti/study"

_RUNS_RECALLED = 200


def request_run(
    instance: dg.DagsterInstance, folder: str, work: Sequence[Work]
) -> tuple[dg.RunRequest | None, list[str]]:
    """Return one run for a folder's work, and why any of it must wait."""
    runs = (
        instance.get_run_records(dg.RunsFilter(tags={STUDY_TAG: folder}), limit=_RUNS_RECALLED)
        if work
        else []
    )
    ready, reasons, attempts = [], [], []
    for piece in work:
        name, source = piece.item.key.to_user_string(), piece.item.source
        tried = [run for run in runs if _token(piece) in run.dagster_run.tags.get(UNATTENDED, "")]
        pause = len(tried) * (source.settle_seconds if source else 0)
        if any(not run.dagster_run.is_finished for run in tried):
            reasons.append(f"{name}: a run is under way")
        elif tried and tried[0].dagster_run.status == dg.DagsterRunStatus.CANCELED:
            reasons.append(f"{name}: its run was stopped by hand. Click Materialize to go on")
        elif len(tried) >= MAX_ATTEMPTS:
            reasons.append(f"{name}: {len(tried)} runs failed. Mend the file or click Materialize")
        elif tried and time.time() - (tried[0].end_time or 0) < pause:
            reasons.append(
                f"{name}: the last run failed, and it is tried again after {pause:.0f} seconds"
            )
        else:
            ready.append(piece)
            attempts.append(len(tried))
    if not ready:
        return None, reasons
    tokens = [_token(piece) for piece in ready]
    request = dg.RunRequest(
        # The latest run is part of the key, since a key launches only once, for ever.
        run_key=digest(folder, tokens, attempts, runs[0].dagster_run.run_id if runs else None),
        asset_selection=[piece.item.key for piece in ready if piece.make],
        asset_check_keys=[
            dg.AssetCheckKey(piece.item.key, name)
            for piece in ready
            for name in (piece.item.checks if piece.make else [WAITING])
        ],
        tags={STUDY_TAG: folder, UNATTENDED: " ".join(tokens)},
    )
    return request, reasons


def _token(piece: Work) -> str:
    return f"{'register' if piece.make else 'review'}-{piece.review_id[:10]}"
