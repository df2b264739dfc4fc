name: master_cardiac
key: [pid, dt_op]
alt_keys:
  encounter: eid
snapshots: builds
current: built.sas7bdat
history: '^built_.*\.sas7bdat$'
build_program: builds/bd.sas
