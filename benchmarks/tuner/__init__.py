"""The tuner against Optuna, on families of small torch trainings, and on the product's own policies."""
