"""Estimates how much of the free part of a shared GPU will go unused.

A remnant of 19% is useful only if enough pods ask for shares that small. So each share gets a price, as in the dual
of the bin-packing problem. Each way to fill a GPU is weighted by the prices of its shares, and the weight is halved
for each per cent that it leaves empty. The prices are adjusted until GPUs filled by those weights take the shares
in the proportions in which pods ask for them.

Only operations that IEEE 754 fixes to the last bit are used, so every machine gets the same result.
"""

from functools import lru_cache
from math import frexp, sqrt

PERCENT = 2**16  # waste is fixed-point, and this is one per cent of a GPU

_ROUNDS = 30


@lru_cache(maxsize=16)
def remnant_waste(shares: tuple[tuple[int, int], ...]) -> tuple[int, ...]:
    """The expected waste for each free per cent from 0 to 99. `shares` are the per cents asked for, with weights."""
    volume = sum(share * weight for share, weight in shares)
    wanted = {share: 100 * weight / volume for share, weight in shares}  # the mean count on one GPU
    prices = {share: min(1.0, count) for share, count in wanted.items()}
    for _ in range(_ROUNDS):
        ways = _ways_to_fill(prices)
        for share, price in prices.items():
            taken = 0.0
            for free in range(100 % share, 101 - share, share):
                taken = (taken + ways[free]) * price
            step = wanted[share] / taken
            # Small shares get smaller steps. Many of them fit in one GPU, so a full step would overshoot.
            for _ in range((99 // share).bit_length()):
                step = sqrt(step)
            prices[share] = price * step
    return tuple(-_log2(weight) for weight in _ways_to_fill(prices)[:100])


def _ways_to_fill(prices: dict[int, float]) -> list[float]:
    """The summed weight of all the ways to fill each remnant."""
    ways = [1 / 2**free for free in range(101)]
    for share, price in prices.items():
        for free in range(share, 101):
            ways[free] += price * ways[free - share]
    return ways


def _log2(value: float) -> int:
    """An approximation that is linear between powers of two. The library's logarithm differs between machines."""
    mantissa, exponent = frexp(value)
    return int(PERCENT * (exponent + 2 * mantissa - 2))
