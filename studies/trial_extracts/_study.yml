study: Anticoagulation trial extracts
synthetic_example: true

# Each table in input_files/ is a dataset, and the sensor registers it once it has settled.
pipeline:
  settle_seconds: 5
  datasets:
    dm: {key: subjid}
    lb: {key: [subjid, visit, test]}
