# HAM10000 dermoscopy, by Tschandl, Rosendahl and Kittler (2018), CC BY-NC 4.0.
problem:
  name: skin-lesions-fused
  kind: prognosis
  intended_use: Research on what age, sex and body site add to a dermoscopic image.

data:
  manifest: ../../../shared/data/ham10000/HAM10000_metadata.csv
  image: images/{image_id}.jpg
  patient: lesion_id # the data set has no patient id; a lesion is the largest known unit
  label: dx
  inputs: [age, sex, localization]
  attributes: [sex, age]
