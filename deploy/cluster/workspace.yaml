# Start this server with `dagster code-server start`. The sensor cannot reload any other kind, so
# new studies and datasets would not appear.
load_from:
  - grpc_server:
      host: 127.0.0.1
      port: {env: HVTI_CODE_PORT}
      location_name: hvti
