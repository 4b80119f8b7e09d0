# `matchwright run` and `matchwright dvc repro` run the same stages and share dvc.lock.
# Before either, snapshot/ is copied from the raw input and fingerprints.json is hashed from the library.
stages:
  generate:
    desc: Generate or import episodes, split them and solve their optima
    cmd: python -m stages.generate
    deps: [stages/generate.py, snapshot]
    params: [seed, problem, data, fingerprints.json: [generate]]
    outs: [data/train, data/validation, data/test]
  rivals:
    desc: Fit the classical rules on the training split
    cmd: python -m stages.rivals
    deps: [stages/rivals.py, data/train]
    params: [seed, problem, rivals, fingerprints.json: [rivals]]
    outs: [models/rivals]
  tune:
    desc: Train networks by population based training
    cmd: python -m stages.tune
    deps: [stages/tune.py, data/train, data/validation, history]
    params: [seed, problem, train, tune, guard, fingerprints.json: [tune]]
    outs: [models/tuned]
  select:
    desc: Pick a policy on validation, or by walking forward through the test; guard it and export it
    cmd: python -m stages.select
    deps: [stages/select.py, data/train, data/validation, data/test, models/rivals, models/tuned]
    params: [seed, problem, guard, select, fingerprints.json: [select]]
    outs: [models/policy]
  evaluate:
    desc: Backtest on the test split
    cmd: python -m stages.evaluate
    deps: [stages/evaluate.py, data/train, data/test, history, models/rivals, models/tuned, models/policy]
    params: [seed, problem, guard, evaluate, fingerprints.json: [evaluate]]
    outs: [reports]

metrics:
  - reports/metrics.json

plots:
  - reports/plots/policies.json:
      {template: bar_horizontal_sorted, x: ratio, y: policy, title: Mean ratio on the test split}
  - reports/plots/stress.json:
      {template: bar_horizontal, x: selected, y: test, title: Mean ratio of the selected policy under stress}
  - Price of safety: {x: rho, y: {reports/plots/safety.json: [ratio, worst_ratio, overridden]}}
  - Agreement at each step: {x: step, y: {reports/plots/agreement.json: [greedy, optimum]}}
  - Capacity used: {x: step, y: {reports/plots/capacity.json: [selected, rival, optimum]}}
  - Tuning: {x: generation, y: {reports/plots/tuning.json: [best, median]}}
