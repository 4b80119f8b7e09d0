"""Running a project over time: schedules, reruns, sweeps, pruning and the web pages."""
