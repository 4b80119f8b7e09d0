"""Episodes as a server would have recorded them."""

from dataclasses import replace

import numpy as np

from matchwright.serving.database import open_database
from matchwright.serving.live import ActivePolicy, warmed_up
from matchwright.serving.service import Service
from tests.serving.cases import calls, written


def serve(state, policy, episodes, play=lambda episode, arrivals: episode.decide_list(arrivals)):
    """Through the real service, into its file. Returns each episode's value."""
    episodes = replace(episodes, stated_forecast=np.full(len(episodes), np.nan))
    values = []
    with open_database(state, to_serve=True) as database:
        service = Service(database, ActivePolicy(warmed_up(policy)))
        for number, name in enumerate(episodes.episode_ids):
            start, arrivals = calls(episodes, number)
            if episodes.has_clock:
                start["end"] = written(episodes.end[number])
            episode, _ = service.start(start)
            play(episode, arrivals)
            values.append(service.close(name).status().value)
        database.commit()
    return values
