"""Dagster's Celery run launcher and its workers, made to notice a worker that has died.

Celery reports a dead worker's task as started for ever, and Dagster believes it. So each worker
renews a lease in Redis for every run that it has, and a run whose lease has lapsed is failed.
"""

import logging
import os
import threading
import time

from celery import Celery, signals
from celery.worker import state
from dagster import DagsterRun
from dagster._core.launcher import CheckRunHealthResult, WorkerStatus
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.make_app import make_app
from dagster_celery.tags import DAGSTER_CELERY_TASK_ID_TAG
from dagster_celery.tasks import create_execute_job_task
from redis import Redis, RedisError

REDIS_URL = os.environ["HVTI_REDIS_URL"]
LEASE_SECONDS = int(os.environ.get("HVTI_LEASE_SECONDS") or 60)

_RENEW_SECONDS = LEASE_SECONDS / 10
_redis = Redis.from_url(REDIS_URL, socket_timeout=5, socket_connect_timeout=5)


def _lease(task_id: str) -> str:
    return f"hvti-lease-{task_id}"


class LeasedRunLauncher(CeleryRunLauncher):
    def check_run_worker_health(self, run: DagsterRun) -> CheckRunHealthResult:
        if _redis.exists(_lease(run.tags[DAGSTER_CELERY_TASK_ID_TAG])):
            return CheckRunHealthResult(WorkerStatus.RUNNING)
        return CheckRunHealthResult(
            WorkerStatus.FAILED, "The worker stopped answering. See its log, and start it again"
        )

    def terminate(self, run_id: str) -> bool:
        # Without this, a run that no worker has taken yet would stay until its start timed out.
        run = self._instance.get_run_by_id(run_id)
        if run is None or run.is_finished:
            return False
        self._instance.report_run_canceling(run)
        return super().terminate(run_id)


app: Celery = make_app({"broker": REDIS_URL, "backend": REDIS_URL})
app.conf.update(
    # A process keeps the definitions that it first loaded, so each run needs a new one.
    worker_max_tasks_per_child=1,
    # A busy worker must not hold a run that an idle one could do, or take it along when it dies.
    worker_disable_prefetch=True,
    worker_prefetch_multiplier=1,
    broker_connection_max_retries=None,
)
create_execute_job_task(app)


@signals.task_prerun.connect
def _take_lease(task_id: str, **_: object) -> None:
    _redis.set(_lease(task_id), 1, ex=LEASE_SECONDS)


@signals.worker_ready.connect
def _start_renewing(**_: object) -> None:
    # In the worker's main process, where a long conversion cannot hold the thread up.
    threading.Thread(target=_renew_leases, name="leases", daemon=True).start()


def _renew_leases() -> None:
    while True:
        try:
            for task_id in list(state.requests):
                _take_lease(task_id)
        except RedisError as error:
            logging.getLogger(__name__).warning("Could not renew a lease in Redis: %s", error)
        time.sleep(_RENEW_SECONDS)
