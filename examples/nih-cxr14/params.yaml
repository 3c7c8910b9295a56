# 1,000 thumbnails of ChestX-ray14, by the NIH Clinical Center (Wang et al., CVPR 2017).
# Its labels were text-mined from reports. Its folders split by image, so they are not used.
problem:
  name: chest-findings
  kind: multilabel
  intended_use: Research on flagging fourteen findings in frontal chest X-rays.

data:
  manifest: ../../../shared/data/nih-cxr14-1000/Data_Entry_2017.csv
  image: "{fold}/{class}/{Image Index}" # fold and class are no columns: they match any folder
  patient: Patient ID
  label: Finding Labels
  separator: "|"
  negative: No Finding
  attributes: [Patient Gender, Patient Age]
  acquisition: [View Position]

train:
  max_minutes: 1
