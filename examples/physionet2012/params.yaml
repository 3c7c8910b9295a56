# PhysioNet/CinC Challenge 2012, set A, by Silva, Moody, Scott, Celi and Mark, ODC-By 1.0.
problem:
  name: icu-mortality
  kind: records
  intended_use: Research on death in hospital, from the first 48 hours in intensive care.

data:
  manifest: ../../../shared/data/physionet2012/Outcomes-a.txt
  events: set-a.tar.gz
  patient: RecordID
  label: In-hospital_death
  until: 48
  attributes: ["events:Gender", "events:Age"]
  acquisition: ["events:ICUType"]
