# HAM10000 dermoscopy, by Tschandl, Rosendahl and Kittler (2018), CC BY-NC 4.0.
problem:
  name: skin-lesions
  kind: classification
  intended_use: Research on sorting dermoscopic images into seven diagnoses.

data:
  manifest: ../../../shared/data/ham10000/HAM10000_metadata.csv
  image: images/{image_id}.jpg
  patient: lesion_id # the data set has no patient id; a lesion is the largest known unit
  label: dx
  attributes: [sex, age]
  acquisition: [localization]

train:
  model: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  max_minutes: 2
  seed: 0

gates:
  floor: { auroc: 0.85 }
  non_inferiority: { auroc: 0.02 }
  fairness: { auroc: 0.10 }
