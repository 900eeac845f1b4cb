"""What a dump may have left out. A running scheduler sees every kind, so its remedies get none of this."""

from dataclasses import replace

from streams.allocation import CLAIM_NOT_READY, CLAIM_NOT_USABLE, INVALID_GANG
from streams.inspection.explanation import Explanation

_HINTS = {
    CLAIM_NOT_USABLE: "A dump needs the claims or their templates, and the classes.",
    CLAIM_NOT_READY: "In a dump, include pvc,pv,sc.",
    INVALID_GANG: "In a dump, include its PodGroup or Job.",
}


def with_dump_hint(found: Explanation) -> Explanation:
    hint = "".join(f" {words}" for cause, words in _HINTS.items() if cause in found.rejections)
    remedies = (replace(each, message=each.message + hint) if each.kind == "fix" else each for each in found.remedies)
    return replace(found, remedies=tuple(remedies))
