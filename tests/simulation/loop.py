"""An event loop on a simulated clock, in which a process can be frozen."""

import asyncio
import heapq
from contextvars import ContextVar
from itertools import count

EPOCH = 1_767_225_600  # 2026-01-01

PROCESS = ContextVar("process", default=None)


class Process:
    def __init__(self, name):
        self.name = name
        self.is_dead = False  # It may still unwind, but nothing that it does gets out.
        self.parked = None  # while it is frozen: what is due


class _Task(asyncio.Task):
    """Sets of tasks are walked when they are cancelled, so their order must not depend on addresses."""

    def __init__(self, coroutine, loop, **options):
        self._number = next(loop.numbers)
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self):
        return self._number


class Loop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self.now, self.numbers, self._turns = 0.0, count(), 0
        self.set_task_factory(lambda loop, coroutine, **options: _Task(coroutine, loop, **options))

    def time(self):
        return self.now

    def time_ns(self):
        return EPOCH * 10**9 + round(self.now * 1e9)

    def thaw(self, process):
        self._ready.extend(process.parked or ())
        process.parked = None

    def run_in_executor(self, _executor, function, *arguments):
        async def run():
            return function(*arguments)

        return self.create_task(run())

    def _write_to_self(self):
        """There is no other thread."""

    def _run_once(self):
        ready, timers = self._ready, self._scheduled
        self._turns += 1
        if not ready or self._turns % 64 == 0:  # Work takes time too, or a busy process would stop the clock.
            assert ready or timers, "every task waits, and no timer is set"
            self.now = self.now + 1e-4 if ready else max(self.now, timers[0]._when)
        while timers and timers[0]._when <= self.now:
            ready.append(heapq.heappop(timers))
        for _ in range(len(ready)):
            if (handle := ready.popleft())._cancelled:
                continue
            process = handle._context.get(PROCESS)
            if process and process.parked is not None:
                process.parked.append(handle)
            else:
                handle._run()


class Bell:
    """Wakes all who wait."""

    def __init__(self):
        self._waiting = {}

    def ring(self):
        waiting, self._waiting = self._waiting, {}
        for future in waiting:
            if not future.done():
                future.set_result(None)

    @staticmethod
    async def any_of(bells, seconds=None):
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        timer = seconds is not None and loop.call_later(seconds, lambda: future.done() or future.set_result(None))
        for bell in bells:
            bell._waiting[future] = None
        try:
            await future
        finally:
            for bell in bells:
                bell._waiting.pop(future, None)
            if timer:
                timer.cancel()
