# The usual settings. Any other keeps its default until you add it, or set it with -S.
version: 1                          # The format of this file
seed: 0                             # Decides every random draw of a run
problem:                            # What is legal, and what a match earns
  kind: matching                    # matching, adwords, coverage or dispatch
data:                               # Where episodes come from
  generator:                        # Random episodes, used while `tables` names no log
    name: geometric                 # geometric, couriers, city, er, ba, topics, .. (see generators.md), or module:name
    resources: 10                   # Resources in an episode; in city, the vehicles
    arrivals: 60                    # Arrivals in an episode; in couriers and city, their mean
    options: {}                     # The generator's own options, such as {roster: fresh} or {p: 0.5}
    capacity: null                  # Each resource's capacity, or [low, high] to draw it; null is the generator's own
  tables:                           # Your own log; paths start at the project
    path: null                      # An edges file, a folder of tables, or a glob of either
rivals:                             # The classical rules to beat
  rules: auto                       # Rules to fit, by name or import path; auto stands for all that suit the problem
  incumbent: null                   # The rule that you run today, by name or import path: the opponent in the verdict, and the one to beat for promotion
train:                              # The first member's config; tune.space varies it
  optimizer:                        # Adam
    lr: 0.008                       # Adam's learning rate at the start of the run
  policy:                           # The network
    network: price                  # price, inv-ff, inv-ff-hist, ff, ff-hist, gnn-hist or module:Class
    hidden: null                    # Units in a layer; null is the network's own
tune:                               # Population based training
  enabled: true                     # False trains the base config alone, for `epochs` epochs
  population: 8                     # The budget: the steps of this many whole trainings
  generations: 8                    # Rounds of training, scoring and copying
  steps: null                       # Training episodes of a member in a generation; null is 0.6 to 4 seconds' worth
  space:                            # Keys of `train` to vary, each a list, {low, high, log}, {choice} or {sample}
    optimizer:                      # Adam
      lr: {low: 0.0005, high: 0.03, log: true} # Adam's learning rate at the start of the run
    learner:                        # REINFORCE and imitation
      batch: [256, 512, 1024]       # Episodes played for one update; fewer if they are long
      rollouts: [4, 8, 16]          # Plays of each episode, under the shared baseline
      entropy: {low: 0.0001, high: 0.03, log: true} # Bonus for undecided choices, in typical gains per nat
    policy:                         # The network
      sharpness: {low: 8.0, high: 200.0, log: true} # How closely the price network's draws follow its scores
guard:                              # A floor on every episode's value: rho x the expert's - slack
  rho: 0.0                          # Share of the expert's value promised in every episode; 0 is off
  expert: greedy                    # The rule that the promise is measured against
select:                             # Which policy goes to models/policy
  policy: best                      # What to export: the best on validation, the network, or a rule by its name
evaluate:                           # The backtest and its report
  unit: ''                          # What values are counted in, for the report: EUR, clicks
workers:                            # Where work runs. No result depends on it
  count: null                       # Worker processes on this machine; null is one a core
  dask: null                        # local, or a scheduler's address such as tcp://10.0.0.5:8786; null is no Dask
tracking:                           # MLflow. No result depends on it
  name: matchwright                 # Names the MLflow experiment and registered model; projects on one server need their own
  publish: true                     # Register each new policy, and make it the champion if it beats the present one
