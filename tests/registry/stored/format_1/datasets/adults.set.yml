set: adults
parent:
  file: built_20261021.parquet
  sha256: 3a6454c851a85b37233e62ff08ad122e387ea6a920d7e3e10caed2c98d1b0348
  size: '2558'
  mtime: '2026-12-31T20:46:13.272Z'
declaration_sha256: 6b1b58194a33b4b94a744d6e648a0e95e3b9835e21e3519742fc35f475fba7a4
parquet_sha256: 988e362d0a367b9d42428eeaab9c7501da415eb7dd5fde4e5625b8cec50ed856
written: 2026-12-31T20:46:13+0000
counts:
  'n': 8
  n_events: 4
  n_censored: 4
  n_other_events: 0
  n_event_missing: 0
n_cols: 3
attrition:
- rule: 1
  reason: Under 18
  n_before: 10
  n_excluded: 2
  n_after: 8
  n_na_kept: 0
packages:
  hvti-assets: '0.1.0'
  pyarrow: '27.0.0'
