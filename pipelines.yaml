# `vitrail run NAME` runs one of these. Steps that are up to date are passed over.
# `vitrail deploy` hands them to Prefect. An entry may also have params, schedule, timezone, triggers,
# retries, timeout_minutes, concurrency, pool and notify.
pipelines:
  roadmap:
    flow: roadmap
    description: All four stages, from params.yaml to a promotion.
  define:
    flow: roadmap
    until: define
    description: Check params.yaml, and fix the problem and its gates.
  prepare:
    flow: roadmap
    until: prepare
    description: Ingest, validate, split and audit the data.
  train:
    flow: roadmap
    until: train
    description: Train a candidate and score it, without judging or promoting it.
  monitor:
    flow: monitor
    on_alert: # each is nothing, retrain or rollback
      drift: nothing
      performance: nothing
    description: Look at served traffic and late labels.
  retrain:
    flow: retrain
    description: Fetch the cohort if there is one, then take the grown data through the same gates.
