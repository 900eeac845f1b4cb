"""When the descheduler agent runs a round: at each interval, or in a simulation when it is cued."""

from dataclasses import asdict

from streams.model import Json
from streams.model.instants import microseconds
from streams.model.policy import DeschedulerPolicy
from streams.steps.cues import Cue, RoundEnd
from streams.steps.state_mirror import StateMirror

_NEVER = float("inf")


class RoundTimer:
    def __init__(self, policy: DeschedulerPolicy, mirror: StateMirror) -> None:
        self._interval, self._mirror = microseconds(policy.interval) or _NEVER, mirror
        self._next: float = 0
        self._cue: Cue | None = None  # that of the latest round

    @property
    def due(self) -> float:
        """By the wall clock."""
        if simulated := self._mirror.simulated:
            return 0 if simulated.awaits_round and simulated.cue != self._cue else _NEVER
        return self._next if self._mirror.synced else _NEVER

    def start(self, now: int) -> int:
        """Gives the time of the round."""
        simulated = self._mirror.simulated
        self._next, self._cue = now + self._interval, simulated.cue if simulated else None
        return self._cue.time if self._cue else now

    def answer(self, is_news: bool, wake_at: int | None) -> Json:
        """What to add to the proposal, if a simulation is waiting for this round."""
        return {"round": asdict(RoundEnd(self._cue.number, is_news, wake_at))} if self._cue else {}
