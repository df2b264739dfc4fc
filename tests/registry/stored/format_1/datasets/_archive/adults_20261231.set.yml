set: adults
parent:
  file: built_20261013.parquet
  sha256: bcd4eb18bbc59532da9713d67147d7d0070e13c44c835006acd2065ce98806f4
  size: '2509'
  mtime: '2026-12-31T20:46:13.172Z'
declaration_sha256: 6b1b58194a33b4b94a744d6e648a0e95e3b9835e21e3519742fc35f475fba7a4
parquet_sha256: 6e58c5ba517bb2f8348fb863956886281293604042a9de0b13dda4e5d178334a
written: 2026-12-31T20:46:13+0000
counts:
  'n': 4
  n_events: 2
  n_censored: 2
  n_other_events: 0
  n_event_missing: 0
n_cols: 3
attrition:
- rule: 1
  reason: Under 18
  n_before: 5
  n_excluded: 1
  n_after: 4
  n_na_kept: 0
packages:
  hvti-assets: '0.1.0'
  pyarrow: '27.0.0'
