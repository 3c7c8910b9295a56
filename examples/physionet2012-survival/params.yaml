# PhysioNet/CinC Challenge 2012, set A, by Silva, Moody, Scott, Celi and Mark, ODC-By 1.0.
problem:
  name: icu-survival
  kind: prognosis
  intended_use: Research on survival, from the first 48 hours in intensive care.

data:
  manifest: ../../../shared/data/physionet2012/Outcomes-a.txt
  events: set-a.tar.gz
  patient: RecordID
  until: 48
  time: Survival # days from admission to death, or -1 if none was recorded
  missing: [-1]
  follow_up: 730 # assumed: the data does not say how long the living were followed
  horizon: [365, 30]
  exclude: { Survival: [0, 1] } # they died before the prediction time
  attributes: ["events:Gender", "events:Age"]
