"""The outside data sets as episodes."""

import csv

import numpy as np
import polars as pl

from matchwright.data.arrays import SKIP, from_matrices
from matchwright.problems import Problem
from matchwright.readers import read_episodes
from matchwright.readers.settings import Source

KINDS = {
    "gmission-10x30": "matching",
    "gmission-10x60": "matching",
    "gmission-var-10x60": "matching",
    "er-10x30": "matching",
    "triangular-10x60": "adwords",
    "thick-z-10x60": "adwords",
    "movielens-10x60": "coverage",
}


def read_set(outside_data, name):
    problem = Problem(KINDS[name])
    return read_episodes(Source(path=str(outside_data / "testsets" / name)), problem), problem


def read_answers(outside_data, name, episodes):
    """Each episode's known totals, and the choices of the greedy rule that earned them."""
    folder = outside_data / "answers" / name
    totals = pl.read_parquet(folder / "totals.parquet").sort("episode")
    assert episodes.episode_ids == tuple(map(str, totals["episode"]))
    assert episodes.has_fixed_roster and episodes.roster(0) == [str(index) for index in range(10)]
    episode, arrival, resource = pl.read_parquet(folder / "greedy_decisions.parquet").to_numpy().T
    choice = np.full(episodes.arrival_start[-1], SKIP, np.int32)
    choice[episodes.arrival_start[episode] + arrival] = resource
    return totals, choice


def gap1(outside_data):
    numbers = np.array((outside_data / "raw/orlib-gap/gap1.txt").read_text().split()[1:], float).reshape(
        5, -1
    )
    value, use = numbers[:, 2:152].reshape(5, 2, 5, 15).transpose(1, 0, 3, 2)
    return value, numbers[:, 152:], use


def adwords_exercise(outside_data):
    folder = outside_data / "raw/adwords-exercise"
    bids, budget = {}, np.zeros(100)
    for advertiser, keyword, bid, total in csv.reader(
        (folder / "bidder_dataset.csv").read_text().splitlines()[1:]
    ):
        bids.setdefault(keyword, np.full(100, np.nan))[int(advertiser)] = float(bid)
        budget[int(advertiser)] += float(total or 0)
    value = np.array([[bids[query] for query in (folder / "queries.txt").read_text().splitlines()]])
    return from_matrices(value, budget, value)


def display_ads(outside_data):
    folder = outside_data / "raw/display-ads"
    value = np.loadtxt(folder / "pub1-sample.txt", delimiter=",").reshape(10, 10_000, 6)
    share = np.array([float(line.split()[-1]) for line in (folder / "pub1-ads.txt").read_text().splitlines()])
    return from_matrices(np.where(value > 0, value, np.nan), np.floor(share * 10_000))
