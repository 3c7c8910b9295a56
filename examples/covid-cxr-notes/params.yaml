# COVID-19 chest X-rays (Cohen et al., 2020). The notes are case histories, and no reports.
problem:
  name: covid-notes
  kind: image-text
  intended_use: A demonstration on little, real text. Not for use on patients.
data:
  manifest: ../../../shared/data/covid-cxr/metadata.csv
  image: images/{filename}
  patient: patientid
  text: clinical_notes
  attributes: [sex]
  acquisition: [view]
train:
  max_minutes: 1
