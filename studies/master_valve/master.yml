name: master_valve
key: [pid, dt_op]
alt_keys:
  encounter: eid
parent: {master: master_cardiac, libref: mst}
snapshots: builds
current: built.sas7bdat
history: '^built_.*\.sas7bdat$'
build_program: builds/bd.sas
