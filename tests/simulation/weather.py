"""How likely each small fault is. Each seed draws its own mix, so that some runs are nearly all of one kind."""

import asyncio

# The most that each strikes, of the times that it could. More would stop all work, and then nothing is tested.
FAULTS = {
    "slow": 0.04,
    "crash": 0.004,
    "repeats": 0.2,
    "store refuses": 0.008,
    "store loses the answer": 0.008,
    "api refuses": 0.1,
    "api loses the answer": 0.2,
    "lands late": 0.4,
    "bind denied": 0.2,
    "watch cut": 0.1,
    "watch expires": 0.05,
    "event lost": 0.04,
}
LATEST_LANDING = 5  # seconds for which a request that got no answer may still be under way


class Weather:
    def __init__(self, rng, on_crash):
        self.rng, self._on_crash = rng, on_crash
        self.clear()

    def worsen(self):
        self.rates = {name: most * self.rng.choice((0, 0, 0.25, 1)) for name, most in FAULTS.items()}

    def clear(self):
        self.rates = dict.fromkeys(FAULTS, 0)

    def strikes(self, fault):
        return bool(self.rates[fault]) and self.rng.random() < self.rates[fault]

    async def travel(self, process):
        """One way, of a request that writes. The process may die at either end of it."""
        if self.strikes("crash"):
            self._on_crash(process)
        await asyncio.sleep(self.rng.uniform(0, 3) if self.strikes("slow") else 0.002)
