# As it stands, this trains on a synthetic cohort that vitrail generates on the first run.
# Point `data` at your own manifest and images, and restate the problem and the gates.
problem:
  name: synthetic-chest
  kind: classification # or multilabel, segmentation, detection, registration, reconstruction
  intended_use: Demonstration on synthetic chest phantoms. Not for use on patients.

data:
  manifest: synthetic/manifest.csv # relative to the project, or absolute
  image: images/{file} # {column} is filled from each row; relative to the manifest's folder
  patient: patient_id # all images of a patient stay on one side of the split
  label: finding
  positive: opacity
  attributes: [sex, age] # groups owed equal performance
  acquisition: [site] # watched for drift

split:
  test: 0.3 # gates need narrow intervals, and those need many test patients

train:
  model: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  max_minutes: 1
  seed: 0

gates:
  floor: { auroc: 0.85 } # the least that is useful
  non_inferiority: { auroc: 0.02 } # largest tolerated loss against the champion
  fairness: { auroc: 0.10 } # largest tolerated shortfall of a group against the rest
  approval: automatic # or `required`: a named person promotes
