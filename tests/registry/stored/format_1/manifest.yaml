datasets:
- 'hvtiRutilities 1.5.1 or later required: earlier releases would damage the dated versions'
- file: built.sas7bdat
  role: primary
  parquet: built_20261021.parquet
  sha256: 3a6454c851a85b37233e62ff08ad122e387ea6a920d7e3e10caed2c98d1b0348
  source_sha256: 97db4ee893ec2bf1c174a45f2b0519f67f2b76277994cd404fdfda766741864a
  extract_date: '2026-10-21'
  n_rows: 10
  n_cols: 5
  schema_sha256: 813b5e2c5a1746969e9479e509f55456d36ee11dd257a91e00a1455e7d030ab8
  source_size: 131072.0
  source_mtime: '2026-10-21 12:00:00.000000'
  reader: hvti-assets, checked by pyreadstat 1.3.9
  history:
  - parquet: built_20261013.parquet
    sha256: bcd4eb18bbc59532da9713d67147d7d0070e13c44c835006acd2065ce98806f4
    source_sha256: 6a13ce140a4839abc4a376d8c5e851a0ec7dcaededde1b3735b91c1fe08bb5fa
    extract_date: '2026-10-13'
    n_rows: 5
    n_cols: 5
    schema_sha256: 813b5e2c5a1746969e9479e509f55456d36ee11dd257a91e00a1455e7d030ab8
    reader: hvti-assets, checked by pyreadstat 1.3.9
- file: adults.parquet
  extract_date: '2026-12-31'
  n_rows: 8
  sha256: 988e362d0a367b9d42428eeaab9c7501da415eb7dd5fde4e5625b8cec50ed856
  n_cols: 3
  role: source
  source: analysis set adults of built.sas7bdat
pipeline:
  format: 1
  versions:
    built_20261013.parquet:
      registered_at: '2026-12-31T20:46:13+00:00'
      registered_by: example
      message: 5 patients
      tool: hvti-assets 0.1.0
      file: built.sas7bdat
      missing_sha256: 62aff24e02b71a63dd56246ef1a27924c5f0db45206c03f1007c58a546970a44
    built_20261021.parquet:
      registered_at: '2026-12-31T20:46:13+00:00'
      registered_by: example
      message: 10 patients
      tool: hvti-assets 0.1.0
      file: built.sas7bdat
      missing_sha256: 62aff24e02b71a63dd56246ef1a27924c5f0db45206c03f1007c58a546970a44
  sets:
    adults:
    - parquet: adults.parquet
      extract_date: '2026-12-31'
      n_rows: 8
      sha256: 988e362d0a367b9d42428eeaab9c7501da415eb7dd5fde4e5625b8cec50ed856
      n_cols: 3
      sidecar_sha256: 654cc76bb7009863b7e94d63bf723a01e4db2fd0277cbb753f47ae20e702557d
      parent: built_20261021.parquet
      registered_at: '2026-12-31T20:46:13+00:00'
      registered_by: example
      tool: hvti-assets 0.1.0
    - parquet: adults_20261231.parquet
      extract_date: '2026-12-31'
      n_rows: 4
      sha256: 6e58c5ba517bb2f8348fb863956886281293604042a9de0b13dda4e5d178334a
      n_cols: 3
      sidecar_sha256: 9baedb21098263a5517fe07b989c88dbb9ef47693411cd91eb99cf551a574a2f
      parent: built_20261013.parquet
      registered_at: '2026-12-31T20:46:13+00:00'
      registered_by: example
      tool: hvti-assets 0.1.0
