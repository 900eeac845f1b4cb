"""Kubernetes quantities, held as whole numbers: millicores for CPU, units for the rest."""

import re
from fractions import Fraction
from functools import lru_cache

from streams.model.fields import Invalid, mapping, shown
from streams.model.koordinator import names

LARGEST = 2**63 - 1

_FORM = re.compile(r"[+-]?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE]([+-]?[0-9]{1,3})|([a-zA-Z]{0,2}))")
_BINARY = ("Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_DECIMAL = ("n", "u", "m", "", "k", "M", "G", "T", "P", "E")
_SCALES = {suffix: Fraction(1024) ** power for power, suffix in enumerate(_BINARY, 1)} | {
    suffix: Fraction(1000) ** power for power, suffix in enumerate(_DECIMAL, -3)
}


def amount(resource: str, value: object) -> int:
    """The quantity of a resource, rounded up as the Kubernetes scheduler rounds it."""
    if type(value) not in (str, int, float):
        raise Invalid(f"{resource}: {shown(value)} is not a quantity")
    return _amount(resource, str(value))


@lru_cache(maxsize=8192)
def _amount(resource: str, spelled: str) -> int:
    match = _FORM.fullmatch(spelled.strip())
    negative = match and match[0].startswith("-") and match[1].strip("0.")
    if not match or negative or (match[3] or "") not in _SCALES:
        raise Invalid(f"{resource}: {shown(spelled)} is not a quantity such as 2, 500m or 16Gi")
    whole, _, decimals = match[1].partition(".")
    power, scale = int(match[2] or 0) - len(decimals), _SCALES[match[3] or ""]
    numerator = int(whole + decimals) * scale.numerator * 10 ** max(0, power)
    denominator = scale.denominator * 10 ** max(0, -power)
    if numerator % denominator and resource in names.TYPE_OF_RESOURCE and resource != names.GPU_MEMORY:
        raise Invalid(f"{resource}: {shown(spelled)} must be a whole number")
    rounded: int = -(-numerator * (1000 if resource == "cpu" else 1) // denominator)
    if rounded > LARGEST:
        raise Invalid(f"{resource}: {shown(spelled)} is too large")
    return rounded


def amounts(resources: object, field: str) -> dict[str, int]:
    """A resource list, with old spellings of Koordinator's names brought up to date. The new spelling wins."""
    found: dict[str, int] = {}
    for spelling, value in mapping(resources, field).items():
        name = names.OLD_SPELLINGS.get(spelling, spelling)
        if name == spelling or name not in found:
            found[name] = amount(name, value)
    return found


@lru_cache(maxsize=1024)
def format_bytes(count: int) -> str:
    """As Go's `resource.Quantity` prints a binary amount."""
    if count == 1000:
        return "1k"
    power = min(((count & -count).bit_length() - 1) // 10, len(_BINARY))
    return f"{count >> 10 * power}{_BINARY[power - 1]}" if power > 0 else str(count)


def format_amount(resource: str, count: int) -> str:
    if resource == "cpu":
        return f"{count}m" if count % 1000 else str(count // 1000)
    in_bytes = resource.endswith(("memory", "storage")) or resource.startswith("hugepages-")
    return format_bytes(count) if in_bytes else str(count)
