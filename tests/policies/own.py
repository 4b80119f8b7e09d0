"""Rules as a user would write them."""

import random

NOT_A_FUNCTION = 3


def thrifty(request):
    """Random, and choosier early on."""
    luck = random.Random(request.seed + request.step).random()
    best = max(request.offers, key=lambda offer: offer.gain - luck * offer.use / (1 + offer.left))
    return best.resource if luck < 0.5 + request.step / (1 + request.forecast) else None


def greedy(request):
    return max(request.offers, key=lambda offer: offer.gain).resource


def wasteful(request):
    return min(request.offers, key=lambda offer: offer.gain / (offer.use + 0.01)).resource


def soonest(request):
    return min(request.offers, key=lambda offer: (offer.wait, -offer.gain)).resource


def idle(request):
    return None


def lost(request):
    return "nobody"


REQUESTS = []


def recording(request):
    REQUESTS.append(request)
    return request.offers[0].resource
