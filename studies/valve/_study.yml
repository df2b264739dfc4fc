study: Valve outcomes
synthetic_example: true
built: built.sas7bdat
key: pid
population: Aortic and mitral valve operations, 2015 to 2024
additional_datasets:
  echo:
    built: echo.sas7bdat
    kind: ancillary
    key: [pid, echo_dt]
    population: Echocardiograms after the operation

analysis_sets:
  adults:
    id: pid
    vars: [pid, age, sex, valve, lvef, nyha, dt_op, iv_dead, dead]
    event: dead
    exclude:
      - {reason: Under 18, when: age < 18}
      - {reason: No follow-up, when: is.na(iv_dead)}
  aortic_elective:
    id: pid
    vars: [pid, age, sex, lvef, creat, xclamp, iv_dead, dead]
    event: dead
    exclude:
      - {reason: Under 18, when: age < 18}
      - {reason: Not an aortic valve, when: valve != "Aortic"}
      - {reason: Emergency or endocarditis, when: emergent == 1 | endocard == 1}
      - {reason: Ejection fraction under 30%, when: lvef < 30}

pipeline:
  register: review      # a person accepts each rebuild
  settle_seconds: 5     # short, so that the example reacts quickly
  datasets:
    echo: {register: auto}
