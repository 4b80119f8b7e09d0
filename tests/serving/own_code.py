"""Rules as a user would write them."""


def emptiest(request):
    best = max(request.offers, key=lambda offer: (offer.left, -offer.seen))
    return best.resource if (request.seed + request.step + request.forecast) % 4 else None


def fussy(request):
    if any(offer.gain == 13 for offer in request.offers):
        raise RuntimeError("unlucky")
    return request.offers[-1].resource


def picky(request):
    """Fails unless it has a choice."""
    first, _ = request.offers
    return first.resource


def by_features(request):
    """Takes only a VIP, with a resource that has a seat for each bag."""
    fitting = (
        offer for offer in request.offers if offer.features.get("seats") == request.features.get("bags", 0)
    )
    return next((offer.resource for offer in fitting if request.type == "vip"), None)
