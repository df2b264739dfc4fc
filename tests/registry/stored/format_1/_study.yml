study: Test study
built: built.sas7bdat
key: pid
analysis_sets:
  adults:
    id: pid
    vars:
    - pid
    - age
    - dead
    event: dead
    exclude:
    - reason: Under 18
      when: age < 18
