# HAM10000 (Tschandl et al., 2018; CC BY-NC 4.0) has no reports. These captions are synthetic:
# they are generated from its labels and metadata.
problem:
  name: skin-prompts
  kind: image-text
  intended_use: A demonstration of classification by text prompt. Not for use on patients.
data:
  manifest: ../../../shared/data/ham10000/HAM10000_metadata.csv
  image: images/{image_id}.jpg
  patient: lesion_id
  text: "Dermoscopy shows {dx}. It lies on the {localization}. The patient is {sex}, aged {age}."
  vocabulary: skin
  label: dx
  label_map:
    akiec: actinic keratosis
    bcc: basal cell carcinoma
    bkl: benign keratosis
    df: dermatofibroma
    mel: melanoma
    nv: nevus
    vasc: vascular lesion
  attributes: [sex, age]
train:
  model: clip
  max_minutes: 5
