from .._policy.schema import Backoff


def full_jitter(backoff: Backoff, retries_so_far: int, chance: float) -> float:
    """Uniform between 0 and the cap, so that callers who failed together do not return together."""
    try:
        cap = min(backoff.max, backoff.initial * backoff.multiplier**retries_so_far)
    except OverflowError:
        cap = backoff.max
    return chance * cap
