# Findings on chest radiographs. A finding's name is always one of its terms.
findings:
  cardiomegaly:
    terms:
      - heart|cardiac|cardiomediastinal|cardiopericardial ... enlarged|enlargement|large
      - enlarged|large heart|cardiac|cardiomediastinal
      - enlargement ... heart|cardiac|cardiomediastinal
      - heart|cardiac size ... increased
      - borderline heart|cardiac
      - heart ... borderline
    normal: [heart|cardiac|cardiomediastinal ... normal|unremarkable, normal ... heart|cardiac]
    definition: a heart that is wider than half of the chest
    site: heart
    related: [pulmonary edema, pleural effusion, vascular congestion]
  pleural effusion:
    terms: [effusion*, pleural fluid, hydrothorax|hemothorax|haemothorax|hydropneumothorax]
    unless: [pericardial|joint effusion*]
    definition: fluid in the pleural space, which blunts the costophrenic angle
    site: pleura
    related: [atelectasis, pneumonia]
  pneumothorax:
    terms: [pneumothora*|hydropneumothora*|ptx, pleural air]
    definition: air in the pleural space, with a lung edge and no markings beyond it
    site: pleura
    related: [fracture]
  pleural thickening:
    terms: [pleural|fissur*|apical ... thicken*, thicken* ... pleura*|fissure*, pleural plaque*]
    definition: a band of soft tissue along the lining of the lung
    site: pleura
  opacity:
    terms: [opacit*|opacifi*]
    definition: a part of the lung that is whiter than it should be
    site: lung
  consolidation:
    terms: [consolidat*]
    definition: air spaces filled with fluid or cells, often with air bronchograms
    site: lung
    related: [pneumonia, opacity]
  airspace disease:
    terms: [air space disease, airspace|alveolar process]
    definition: fluffy shadowing from filled alveoli
    site: lung
    related: [consolidation, opacity]
  infiltrate:
    terms: [infiltrat*]
    definition: an ill-defined patch of shadowing in the lung
    site: lung
    related: [pneumonia, opacity]
  pneumonia:
    terms: [pneumonia*|bronchopneumonia*|pneumonitis]
    definition: an infection of the lung, seen as patchy or lobar consolidation
    site: lung
  COVID-19:
    terms: [covid*|coronavirus|ncov, sars cov, corona virus]
    definition: a viral infection, with peripheral ground-glass shadowing in both lungs
    site: lung
    related: [pneumonia, opacity]
  tuberculosis:
    terms: [tuberculous|tb]
    definition: a mycobacterial infection, with upper lobe shadowing and cavities
    site: lung
    related: [granuloma, pneumonia]
  atelectasis:
    terms: [atelecta*, lobe|lung|lobar ... collapse*, collapse* ... lobe|lung]
    definition: collapsed lung, seen as a band or wedge with loss of volume
    site: lung
    related: [opacity, scarring]
  scarring:
    terms: [scar|scars|scarred|cicatri*]
    definition: lasting streaks of fibrous tissue
    site: lung
    related: [opacity, fibrosis]
  fibrosis:
    terms: [fibrotic|honeycomb*]
    unless: [cystic fibrosis]
    definition: a coarse net of lines, with small stiff lungs
    site: lung
  pulmonary edema:
    terms: [edema|oedema]
    unless: [tissue|wall|leg edema|oedema]
    definition: fluid in the lungs, with septal lines and haze around the hila
    site: lung
    related: [vascular congestion, pleural effusion]
  vascular congestion:
    terms:
      - congestion|cephalization|cephalisation
      - vascular* ... engorge*|redistribution
      - vascular prominence
    unless: [engorge* ... normal]
    definition: distended pulmonary vessels
    site: lung
  nodule:
    terms: [nodules, nodular opacit*|densit*]
    definition: a round spot in the lung, up to three centimetres across
    site: lung
    related: [mass, granuloma]
  mass:
    terms: [masses|tumor*|tumour*]
    unless: [mass effect, body|bone mass]
    definition: a round shadow of over three centimetres
    site: lung
  granuloma:
    terms: [granuloma*]
    definition: a small, often calcified, remnant of an old infection
    site: lung
  emphysema:
    terms: [emphysematous|bullous|bullae|bulla]
    unless: [subcutaneous|mediastinal|surgical emphysema]
    definition: dark lungs with few markings, from destroyed air spaces
    site: lung
    related: [hyperinflation]
  hyperinflation:
    terms: [hyperinflat*|hyperexpan*|hyperaerat*|overinflat*, hyper|over inflat*|expan*]
    definition: large lungs with flat diaphragms
    site: lung
  low lung volumes:
    terms:
      - hypoinflat*|hypoventilat*|hypoexpan*|hypoaerat*|underinflat*
      - low|diminished|decreased|reduced ... lung volume*
      - low volume*
      - lung volume* ... low|diminished|decreased|reduced
    definition: small lungs with crowded vessels, from a shallow breath
    site: lung
    related: [atelectasis]
  tortuous aorta:
    terms: [tortuous|tortuosity|unfolded|unfolding]
    definition: a long and winding thoracic aorta
    site: mediastinum
    related: [atherosclerosis]
  atherosclerosis:
    terms:
      - atherosclero*|atheroma*
      - aort*|vascular ... calcifi*
      - calcifi* ... aorta|aortic
    definition: calcium in the wall of the aorta
    site: mediastinum
  widened mediastinum:
    terms: [mediastin* ... widen*, widen*|wide ... mediastin*]
    definition: a central shadow that is broader than it should be
    site: mediastinum
  lymphadenopathy:
    terms: [adenopathy, enlarged ... lymph node*]
    definition: enlarged lymph nodes at the hila or in the mediastinum
    site: mediastinum
  hiatal hernia:
    terms: [hiatus|hiatal hernia*]
    definition: stomach that lies behind the heart, often with a fluid level
    site: diaphragm
  elevated hemidiaphragm:
    terms: [elevat* ... hemidiaphragm*|diaphragm*, hemidiaphragm*|diaphragm* ... elevat*]
    definition: one dome of the diaphragm that stands too high
    site: diaphragm
    related: [atelectasis]
  pneumoperitoneum:
    terms: [free ... air|gas]
    definition: free gas under the diaphragm
    site: diaphragm
  fracture:
    terms: [fractur*]
    unless: [fractur* ... wire*, wire* ... fractur*]
    definition: a break in a rib, a clavicle or a vertebra
    site: bone
  scoliosis:
    terms:
      - scolio*|dextroscolio*|levoscolio*|kyphoscolio*|dextrocurvature|levocurvature
      - curvature ... spine
    definition: a sideways curve of the spine
    site: bone
  degenerative change:
    terms: [degenerat*|spondylosis|osteophyt*|djd]
    definition: spurs and narrowed discs or joints, from wear
    site: bone
  catheter:
    terms: [catheter*|picc|port|portacath|mediport, central|subclavian|jugular|ij ... line*]
    definition: a thin line that ends in a large vein
    site: device
  tube:
    terms: [tubes|ett|tracheostomy]
    definition: a tube in the windpipe, the stomach or the pleural space
    site: device
  pacemaker:
    terms: [pacer*|defibrillator|icd|aicd, pacing|cardiac lead*|device|generator]
    definition: a dense generator under the collarbone, with leads to the heart
    site: device
