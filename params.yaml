version: 1                          # The format of this file
seed: 0                             # Decides every random draw of a run
problem:                            # What is legal, and what a match earns
  kind: matching                    # matching, adwords, coverage or dispatch
  free_disposal: false              # Matching in which a resource keeps its best values
  part_pay: false                   # Adwords in which the last bid pays what is left
  pooled: false                     # Matching in which a group counts only its best match
  returning: false                  # Matching in which a use comes back after its duration
  max_wait: null                    # In dispatch, the most seconds until a pick-up
data:                               # Where episodes come from
  generator:                        # Random episodes, used while `tables` names no log
    name: geometric                 # geometric, couriers, city, er, ba, topics, .. (see generators.md), or module:name
    resources: 10                   # Resources in an episode; in city, the vehicles
    arrivals: 60                    # Arrivals in an episode; in couriers and city, their mean
    path: null                      # The data folder of gmission, movielens or types
    options: {}                     # The generator's own options, such as {roster: fresh} or {p: 0.5}
    capacity: null                  # Each resource's capacity, or [low, high] to draw it; null is the generator's own
    use: null                       # [low, high] to draw each edge's use; null is 1, or in adwords the bid
    group_size: null                # Neighbouring resources to a group; null is 2 under pooled scoring, else none
    train: null                     # Training episodes; null is 40,000, or fewer if large
    validation: null                # Validation episodes; null is 2,000, or fewer if large or slow to solve
    test: null                      # Test episodes; null is 2,000, or fewer if large or slow to solve
  tables:                           # Your own log; paths start at the project
    path: null                      # An edges file, a folder of tables, or a glob of either
    edges: null                     # The edges table's file or glob, if path does not give it
    resources: null                 # The resources table's file or glob
    arrivals: null                  # The arrivals table's file or glob
    interests: null                 # The interests table's file or glob (coverage)
    episodes: null                  # The episodes table's file or glob: each one's start, end and forecast
    travel: null                    # The travel table's file or glob (dispatch)
    served: null                    # Also learn from what was served: served.db, or folders exported from it
    columns: {}                     # Your names for columns, as in {value: Bid, arrivals.type: Query}
    features: []                    # Extra numeric columns for networks, as in [arrivals.age, edges.distance]
    wide: false                     # The edges table is a matrix of values, a column per resource
    ignore: []                      # Columns to leave out, whatever their names
    no_header: []                   # Tables with no header row; their columns are named 1, 2, ..
    no_edge: []                     # Values that mean no edge, as an empty cell does
    empty: []                       # Words that stand for an empty id, such as NULL. With no resource, a row is no edge
    backslash_escapes: false        # In text files, a backslash makes the next character plain text
    separator: null                 # What separates cells in text files; null detects it
    decimal: null                   # The decimal mark; null detects it
    encoding: null                  # The encoding of text files; null detects it
    sheet: null                     # The workbook sheet that holds the edges or trips; null finds it
    date_format: null               # day-first, month-first, seconds, excel or a strftime pattern; null detects it
    duration_unit: null             # The unit of durations that state none; null is seconds
    drop_bad_rows: false            # Leave out jobs and trips with a missing or impossible cell, and count them
    time_zone: null                 # The zone of days, and of times that state none; null is the episodes table's, or UTC
    cut: null                       # Start an episode every hour, day, week or file, or every this many arrivals
    window: null                    # Keep only this many of the latest days; null keeps all
    since: null                     # The first day to keep, as in 2025-11-01
    until: null                     # The last day to keep
    keep_unfinished: false          # Keep today in a window or a glob of daily files
    capacity: null                  # The capacity of resources whose tables give none; null is 1
    capacity_per_arrival: false     # Capacities are shares, to multiply by each episode's number of arrivals
    fleet: null                     # The number of vehicles, in dispatch with no resources table
    max_rows: 50000000              # Refuse a log with more rows, edges or roster rows than this
  split:                            # How that log is shared out
    validation: 0.15                # Episodes to select on, just before the test: a share below 1, or a count
    test: null                      # The last episodes, to backtest on: a share or a count; null is 0.2, or 0.65 in a walk
    walk: null                      # Refit before each test block, then on all; null is on under 100 days, if test is null
    blocks: 4                       # The most blocks that a walk cuts the test into
    shuffle: false                  # Hold out random episodes instead of the last ones
    forecast: learned               # The count of arrivals that a policy is told: learned (none), exact, mean or a number
rivals:                             # The classical rules to beat
  rules: auto                       # Rules to fit, by name or import path; auto stands for all that suit the problem
  ties: first                       # Who gets a tie: first (listed) or random
train:                              # The first member's config; tune.space varies it
  optimizer:                        # Adam
    lr: 0.008                       # Adam's learning rate at the start of the run
    decay: 0.03                     # Share of that rate left at the end of the run
    momentum: 0.9                   # Adam's first beta
    max_norm: 1.0                   # Largest gradient norm of each group of parameters
    layer_scale: {}                 # Factors for layers' gradients, such as {embedding: 0} to freeze one
  learner:                          # REINFORCE and imitation
    baseline: shared                # REINFORCE's baseline: shared, none, average, greedy, rollout or critic
    batch: 512                      # Episodes played for one update; fewer if they are long
    rollouts: 8                     # Plays of each episode, under the shared baseline
    entropy: 0.005                  # Bonus for undecided choices, in typical gains per nat
    average: 0.8                    # Memory of the moving-average baseline
    n_step: null                    # Arrivals between updates; null is the whole episode
    imitation: 0.0                  # Share of the run, at its start, that imitates the optimum; 1 is all
    skip_weight: 0.3                # Weight of a skip in imitation, against 1 for a match
    thinning: 0.5                   # Rows of less surprise are sampled for the gradient; 0 keeps all
    detours: 0.2                    # Share of short episodes sent to a late state with capacity left
    window: 2000                    # Longer episodes are scaled down to this many arrivals
    forecast_noise: 0.0             # Spread of training episodes' lengths around their forecast
    variety: 0.04                   # Share of training episodes at another level of values, and of volume
    credit: auto                    # A choice gets the episode's value, or that onward; auto is onward with returns
    horizon: 12.0                   # With returns, how far ahead onward credit counts, in lengths of a usual job
    evaluations: 1                  # Validations in each trial; tune.early_stopping acts on all but the last
    guard_temperature: 0.0          # Softness of the guard in training, in typical gains; 0 is as in serving
    device: cpu                     # cpu, mps, cuda:N, or cuda to use every GPU
  policy:                           # The network
    network: price                  # price, inv-ff, inv-ff-hist, ff, ff-hist, gnn-hist or module:Class
    hidden: null                    # Units in a layer; null is the network's own
    layers: null                    # Hidden layers; null is the network's own
    embedding: true                 # Let the price network learn a vector for each resource's id
    anchor: true                    # Start ff, inv-ff and gnn networks from a fitted price rule, not from nothing
    sharpness: 40.0                 # How closely the price network's draws follow its scores
tune:                               # Population based training
  enabled: true                     # False trains the base config alone, for `epochs` epochs
  population: 8                     # The budget: the steps of this many whole trainings
  generations: 8                    # Rounds of training, scoring and copying
  steps: null                       # Training episodes of a member in a generation; null is 1 to 4 seconds' worth
  max_seconds: null                 # Wall time that the tuning is planned to fit in; null is no limit
  epochs: 8                         # With tuning off: epochs to train, with a checkpoint after each
  objective: ratio                  # What to tune for on validation: ratio or worst_ratio
  direction: max                    # More is better
  report_interval: null             # Episodes between points of the training curves; null is a tenth of the steps
  space:                            # Keys of `train` to vary, each a list, {low, high, log}, {choice} or {sample}
    optimizer:                      # Adam
      lr: {low: 0.0005, high: 0.03, log: true} # Adam's learning rate at the start of the run
    learner:                        # REINFORCE and imitation
      batch: [256, 512, 1024]       # Episodes played for one update; fewer if they are long
      rollouts: [4, 8, 16]          # Plays of each episode, under the shared baseline
      entropy: {low: 0.0001, high: 0.03, log: true} # Bonus for undecided choices, in typical gains per nat
    policy:                         # The network
      sharpness: {low: 8.0, high: 200.0, log: true} # How closely the price network's draws follow its scores
  constraints: []                   # Conditions such as 'a.b * c <= 4', or module:name of f(config) -> bool
  frozen: []                        # More dotted keys that never mutate, like the network's
  scouting: true                    # Begin with many short trials; false keeps `population` members throughout
  memory: true                      # Start the cost model from the tunings that we ship
  keep: 3                           # Best checkpoints kept of the last generation, and of the run
  keep_base: true                   # Never replace the base config, so that the gain over it is measured
  max_failures: 3                   # This many failed trials abort the run
  retries: 2                        # Reruns of a trial after a lost worker or a time-out
  timeout: null                     # Seconds that a trial may take; null is no limit
  plateau:                          # When tuning has stopped paying
    patience: 3                     # Generations with no gain before one last is run; 0 runs them all
    min_gain: 0.002                 # What counts as a gain, as a share of the best score
  explore:                          # How a copy is mutated
    function: null                  # module:name of f(config, rng) -> config, run on each mutated config
  cost_model:                       # What picks configs
    enabled: true                   # Let XGBoost pick new configs; false picks at random
  early_stopping:                   # When a trial ends before its last step
    rule: median                    # median, null, or module:name of f(scores, rivals) -> whether to stop
    patience: 3                     # Evaluations with no new best before the median rule acts
  replay: false                     # Train once on the schedule that `run --replay` stored
guard:                              # A floor on every episode's value: rho x the expert's - slack
  rho: 0.0                          # Share of the expert's value promised in every episode; 0 is off
  slack: 0.0                        # Value by which an episode may fall short of that share
  expert: greedy                    # The rule that the promise is measured against
  largest_value: null               # Largest value of an edge, where every use is 1; null reads the training data
  largest_use: null                 # Largest use of an edge, where uses differ; null reads the training data
  largest_value_per_use: null       # Largest value per use, where uses differ; null reads the training data
  per_resource: true                # Read those maxima for each resource, which earns more
  in_training: true                 # Train with the guard in the loop; false adds it afterwards
select:                             # Which policy goes to models/policy
  policy: best                      # What to export: the best on validation, the network, or a rule by its name
evaluate:                           # The backtest and its report
  unit: ''                          # What values are counted in, for the report: EUR, clicks
  stress_episodes: 100              # The most test episodes to alter in each stress test; 0 is off
  safety_rhos: [0.2, 0.4, 0.6, 0.8, 0.9, 1.0] # The values of guard.rho at which to measure the price of safety; [] is off
  audit_episodes: 20                # The most episodes of each policy that the audit replays; 0 is off
  decisions: selected               # Whose decisions to write to reports/tables: selected, all or none
  table_format: parquet             # The format of reports/tables: parquet, csv or xlsx
workers:                            # Where work runs. No result depends on it
  count: null                       # Worker processes on this machine; null is one a core
  dask: null                        # local, or a scheduler's address such as tcp://10.0.0.5:8786; null is no Dask
  gpus: null                        # GPUs for each trial, such as 2 or 0.25; null spreads the workers over all
  threads: null                     # Threads for each trial, which can change its last bits; null is one
tracking:                           # MLflow. No result depends on it
  name: matchwright                 # Names the MLflow experiment and registered model; projects on one server need their own
  publish: true                     # Register each new policy, and make it the champion if it beats the present one
