"""End the runs that a crashed server left behind."""

import dagster as dg


def fail_orphaned_runs(home: str) -> None:
    """Mark local runs that are still "started" as failed. The caller is the only server.

    Dagster cannot tell that such a run is dead, and the sensor would wait for it.
    """
    statuses = dg.DagsterRunStatus
    unfinished = dg.RunsFilter(statuses=[statuses.STARTING, statuses.STARTED, statuses.CANCELING])
    with dg.DagsterInstance.from_config(home) as instance:
        if isinstance(instance.run_launcher, dg.DefaultRunLauncher):
            for run in instance.get_runs(unfinished):
                instance.report_run_failed(run, "The server stopped while this run was under way.")
