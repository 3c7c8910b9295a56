# What depends on what. Both `vitrail run` and `dvc repro` follow this file.
stages:
  define:
    cmd: vitrail step define
    deps:
      - params.yaml
      - .vitrail/overrides.json
      - .vitrail/code.json
    outs:
      - artifacts/define

  # Sources are no DVC dependency. This step always runs, and turns them into digests.
  scan:
    cmd: vitrail step scan
    always_changed: true
    deps:
      - artifacts/define/scan.json
    outs:
      - artifacts/scan

  ingest:
    cmd: vitrail step ingest
    deps:
      - artifacts/define/ingest.json
      - artifacts/scan
    outs:
      - artifacts/ingest:
          persist: true # unchanged files are not decoded again

  validate:
    cmd: vitrail step validate
    deps:
      - artifacts/define/validate.json
      - artifacts/scan
      - artifacts/ingest
      - expectations
    outs:
      - artifacts/validate

  split:
    cmd: vitrail step split
    deps:
      - artifacts/define/split.json
      - artifacts/ingest
      - artifacts/validate/cleared.json
    outs:
      - artifacts/split:
          persist: true # keeps DVC's run cache from bypassing the recorded sides

  audit:
    cmd: vitrail step audit
    deps:
      - artifacts/define/audit.json
      - artifacts/scan
      - artifacts/ingest
      - artifacts/split
    outs:
      - artifacts/audit

  train:
    cmd: vitrail step train
    deps:
      - artifacts/define/train.json
      - artifacts/ingest
      - artifacts/split
      - artifacts/audit/cleared.json
      - .vitrail/weights.json
    outs:
      - artifacts/train:
          persist: true # keeps DVC's run cache from bypassing the ledger

  evaluate:
    cmd: vitrail step evaluate
    deps:
      - artifacts/define/evaluate.json
      - artifacts/ingest
      - artifacts/split
      - artifacts/train
      - .vitrail/opponent.json
      - .vitrail/external.json
    outs:
      - artifacts/evaluate

  gate:
    cmd: vitrail step gate
    deps:
      - artifacts/define/gate.json
      - artifacts/audit/cleared.json
      - artifacts/evaluate
    outs:
      - artifacts/gate
