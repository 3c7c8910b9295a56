# Diagnoses of skin lesions. A finding's name is always one of its terms.
findings:
  melanoma:
    terms: [melanomas, lentigo maligna]
    definition: an asymmetric pigmented lesion with an irregular border and several colours
    is_a: [malignant tumour, melanocytic lesion]
    related: [nevus]
  nevus:
    terms: [nevi|naevus|naevi|mole|moles]
    definition: a symmetric brown spot with a regular pigment network
    is_a: [benign lesion, melanocytic lesion]
  basal cell carcinoma:
    terms: [bcc|basalioma]
    definition: a pearly pink papule with branching vessels and blue-grey nests
    is_a: [malignant tumour, keratinocytic lesion]
  squamous cell carcinoma:
    terms: [scc]
    definition: a firm scaly or ulcerated nodule with white circles and keratin
    is_a: [malignant tumour, keratinocytic lesion]
    related: [actinic keratosis]
  actinic keratosis:
    terms: [actinic|solar keratos*, bowen*, intraepithelial carcinoma]
    definition: a rough red scaly patch on sun-damaged skin
    is_a: [precancerous lesion, keratinocytic lesion]
  benign keratosis:
    terms: [seborrh* keratos*, solar lentig*, lichenoid keratos*]
    definition: a waxy brown plaque with a sharp border, small cysts and ridges
    is_a: [benign lesion, keratinocytic lesion]
  dermatofibroma:
    terms: [dermatofibromas|histiocytoma]
    definition: a firm papule with a white scar-like centre and a fine brown rim
    is_a: [benign lesion, fibrous lesion]
  vascular lesion:
    terms: [angioma*|hemangioma*|haemangioma*|angiokeratoma*, pyogenic granuloma]
    definition: a red or purple lesion made of blood-filled spaces
    is_a: [benign lesion]
