# `matchwright run` and `matchwright dvc repro` run the same stages and share dvc.lock.
# Before either, snapshot/ is copied from data.path, and fingerprints.json is hashed from your code and the library.
stages:
  prepare:
    desc: Make the folder that trials read as trial.data
    cmd: python -m stages.prepare
    deps: [stages/prepare.py, snapshot]
    params: [data.prepare, fingerprints.json: [prepare]]
    outs: [prepared]
  tune:
    desc: Tune your trainer by population based training
    cmd: python -m stages.tune
    deps: [stages/tune.py, prepared, history]
    params: [seed, trainer, train, tune, fingerprints.json: [tune]]
    outs: [models/tuned]
  evaluate:
    desc: Test the winner, and report on the tuning
    cmd: python -m stages.evaluate
    deps: [stages/evaluate.py, prepared, models/tuned]
    params: [trainer, evaluate, fingerprints.json: [evaluate]]
    outs: [reports]

metrics:
  - reports/metrics.json

plots:
  - Tuning: {x: generation, y: {reports/plots/tuning.json: [best, median]}}
