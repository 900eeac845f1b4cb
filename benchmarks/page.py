"""How long the page takes to show what is asked of it, on 5,000 nodes against 50, in Chromium."""

import time
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import logs, timing
from tests.support.browser import chromium, opened, served

SIZES, ROUNDS = (50, 5000), 7
PODS_FOR_EACH_NODE, LOAD = 6, 4  # so that the cluster fills, and a queue forms

# Resolves after the frame that follows the last answer.
_UNTIL_DRAWN = """async () => {
  while (document.body.getAttribute("aria-busy") !== "false") await new Promise((go) => setTimeout(go, 1));
  await new Promise((go) => requestAnimationFrame(() => setTimeout(go)));
}"""


def actions(page, url, rng):
    step = rng.randrange(100, 900)
    yield "Open the page", lambda: (page.goto("about:blank"), page.goto(url))
    yield (
        "Explain a waiting pod",
        lambda: page.locator("#panel button.link").nth(rng.randrange(9)).dispatch_event("click"),
    )
    yield (
        "Explain a placed pod",
        lambda: page.locator(".node button.link").nth(rng.randrange(9)).dispatch_event("click"),
    )
    yield "", lambda: page.dispatch_event("#back", "click")
    yield "Search", lambda: page.fill("#search", f"job-{rng.randrange(100):06}")
    yield "", lambda: page.fill("#search", "")
    yield "The descheduler's plan", lambda: page.dispatch_event("#tab-plan", "click")
    yield "", lambda: page.dispatch_event("#tab-waiting", "click")
    yield "Jump in time", lambda: page.fill("#slider", str(step))
    yield "One step of the slider", lambda: page.fill("#slider", str(step + 1))
    yield "", lambda: page.fill("#slider", "1000")


def measure(page, url, rng, times):
    for name, action in actions(page, url, rng):
        started = time.perf_counter()
        action()
        page.evaluate(_UNTIL_DRAWN)
        times.setdefault(name, []).append(time.perf_counter() - started)


def main():
    with TemporaryDirectory() as name, chromium() as browser:
        folder, rng, small, large = Path(name), Random(1), {}, {}
        paths = [logs.write(folder / f"{n}.jsonl", logs.churn(n, PODS_FOR_EACH_NODE * n, LOAD)) for n in SIZES]
        replay, started = timing.replay(paths[1]), time.perf_counter()
        with served(folder, paths[1]) as large_url, opened(browser, large_url) as large_page:
            large_page.evaluate(_UNTIL_DRAWN)
            ready = time.perf_counter() - started
            with served(folder, paths[0]) as small_url, opened(browser, small_url) as small_page:
                for _ in range(ROUNDS):
                    measure(small_page, small_url, rng, small)
                    measure(large_page, large_url, rng, large)
    summary = replay.summary
    print(f"{summary['events']:,} events, {summary['waiting']:,} pods waiting at the end")
    print(f"first drawn {ready:.1f} s after the start, {ready / replay.seconds:.2f} times a replay")
    for action in filter(None, small):
        few, many = median(small[action]), median(large[action])
        print(f"{action:24}{1000 * few:7.0f} ms{1000 * many:7.0f} ms{many / few:7.1f}")


if __name__ == "__main__":
    main()
