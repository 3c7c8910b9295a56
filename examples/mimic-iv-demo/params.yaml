# MIMIC-IV Clinical Database Demo 2.2, by Johnson et al., ODbL 1.0.
problem:
  name: next-admission
  kind: records
  intended_use: A trial of the code. A hundred patients are too few to learn from.

data:
  manifest: ../../../shared/data/mimic-iv-demo/hosp/admissions.csv.gz
  events: .
  patient: subject_id
  case: hadm_id
  until: dischtime
  next_codes: ["ICD*CM/???"] # diagnoses of the next admission, by their first three characters
  horizon: 43830 # five years
  inputs: [insurance]
  attributes: ["events:gender"]

train:
  model: behrt
  max_minutes: 1
