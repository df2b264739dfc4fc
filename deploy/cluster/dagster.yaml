# PostgreSQL storage and Celery workers on Redis. docs/deployment.md has the variables and commands.
telemetry:
  enabled: false

storage:
  postgres:
    postgres_url: {env: HVTI_POSTGRES_URL}

run_launcher:
  module: hvti_cluster
  class: LeasedRunLauncher
  config:
    broker: {env: HVTI_REDIS_URL}
    backend: {env: HVTI_REDIS_URL}

# A run's log is in PostgreSQL. Its raw output would be on a worker's disk, which the UI cannot read.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

run_coordinator:
  module: hvti_assets.orchestration.login
  class: LoginRunCoordinator
  config:
    # Only behind a proxy that overwrites this header with the name that logged in:
    # user_header: X-Forwarded-User
    max_concurrent_runs: {env: HVTI_MAX_RUNS}
    dequeue_interval_seconds: 2

# The sensor waits for an unfinished run, so every run must end.
run_monitoring:
  enabled: true
  poll_interval_seconds: 5
  start_timeout_seconds: 900 # includes the wait for a free worker
  cancel_timeout_seconds: 60
  max_runtime_seconds: 43200
  max_resume_run_attempts: 0 # the sensor starts a new run instead

retention:
  sensor:
    purge_after_days: {skipped: 2, failure: 30, success: 90}
  schedule:
    purge_after_days: 90
