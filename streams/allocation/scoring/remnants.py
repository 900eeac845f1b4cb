"""How much of what is left of a shared GPU is likely to go unused.

A remnant of 19% is useful only as far as there are small shares to go round. So each share gets a price,
as in the dual of the bin-packing problem: each way to fill a GPU is weighted by the prices of its shares,
and halved for each per cent that it leaves empty. The prices are scaled until GPUs filled by those
weights take the shares in the proportions in which they come.

It uses only operations that IEEE 754 fixes to the last bit, so machines agree.
"""

from functools import lru_cache
from math import frexp, sqrt

PERCENT = 2**16  # the unit of waste is this much finer than a per cent of a GPU

_ROUNDS = 30


@lru_cache(maxsize=16)
def remnant_waste(shares: tuple[tuple[int, int], ...]) -> tuple[int, ...]:
    """For each per cent that may be free, from 0 to 99. `shares` are per cents with their weights."""
    volume = sum(share * weight for share, weight in shares)
    wanted = {share: 100 * weight / volume for share, weight in shares}  # how many on each GPU
    prices = {share: min(1.0, count) for share, count in wanted.items()}
    for _ in range(_ROUNDS):
        ways = _ways_to_fill(prices)
        for share, price in prices.items():
            taken = 0.0
            for free in range(100 % share, 101 - share, share):
                taken = (taken + ways[free]) * price
            step = wanted[share] / taken
            # The more of a share go into one GPU, the more a full step would overshoot.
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
    """Linear between powers of two, since the library's logarithm differs between machines."""
    mantissa, exponent = frexp(value)
    return int(PERCENT * (exponent + 2 * mantissa - 2))
