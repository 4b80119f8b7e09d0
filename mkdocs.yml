site_name: Matchwright
strict: true
use_directory_urls: false # so that the built pages also open from disk
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from a CDN
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Tutorials: [tutorial.md, dispatch.md, hotel.md, trainer.md, notebooks.md, examples.md]
  - Data: [problems.md, input.md, generators.md]
  - Policies: [policies.md, training.md, guard.md, backtest.md]
  - Tuning: [tuning.md, scaling.md, grads.md]
  - Projects: [pipeline.md, tracking.md, champion.md, operations.md]
  - Serving: [serving.md, monitoring.md]
  - Reference:
      - reference/settings.md
      - reference/generators.md
      - reference/commands.md
      - reference/routes.md
      - reference/python.md
      - api.md
      - benchmarks.md
      - architecture.md
