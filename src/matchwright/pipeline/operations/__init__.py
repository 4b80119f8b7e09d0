"""Running a project over time: the registry, schedules, reruns, sweeps and pruning."""
