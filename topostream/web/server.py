"""Serves the page and its JSON. No route changes anything."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from ipaddress import ip_address

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from streams.agents.listening import listening
from streams.inspection.cluster_map import SHOWN
from streams.inspection.explainer import NoSuchPod
from streams.model import Invalid, Json
from streams.model.fields import one_of, shown
from streams.model.instants import read_time
from topostream.web.answers import Question, Routes
from topostream.web.report import ASSETS
from topostream.web.sources import NotReady, Source

DEFAULT_PORT = 8464
HOSTS_VARIABLE = "TOPOSTREAM_PAGE_HOSTS"
ROUTES = ("summary", "nodes", "waiting", "teams", "findings", "decisions", "plan", "explain", "timeline")
FILES = (
    *("base.css", "map.css", "page.css", "dom.js", "map.js", "panels.js", "explanation.js", "teams.js"),
    *("findings.js", "plan.js", "slider.js", "address.js", "contact.js", "page.js"),
)
MOST_ITEMS = 500

_INSTANCE = "Topostream-Instance"  # a header by which an open page sees that another server has taken the address
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@asynccontextmanager
async def serve_page(source: Source, listen: str | None, flag: str) -> AsyncIterator[str]:
    """Yields the page's address. `flag` names the option that `listen` came from, for error messages."""
    answers, turn = Routes(source), asyncio.Lock()

    async def work(answer: Callable[[Question], Json], question: Question) -> bytes:
        async with turn:  # An engine answers by changing and restoring its state, so one question runs at a time.
            await source.catch_up()
            return await asyncio.to_thread(lambda: orjson.dumps(answer(question)))

    async def route(answer: Callable[[Question], Json], request: web.Request) -> web.Response:
        try:
            body = await asyncio.shield(work(answer, _question(request.query)))
        except (Invalid, NoSuchPod, NotReady) as error:
            code = {NoSuchPod: 404, NotReady: 503}.get(type(error), 400)
            return web.json_response({"error": str(error)}, status=code)
        return web.Response(body=body, content_type="application/json")

    async def status(_: web.Request) -> web.Response:
        """It takes no turn, so a page can tell a slow answer from a server that has stopped."""
        return web.json_response(source.status())

    async def asset(name: str, _: web.Request) -> web.FileResponse:
        return web.FileResponse(ASSETS / name)

    names = {"localhost", (listen or "").rpartition(":")[0], *os.environ.get(HOSTS_VARIABLE, "").split(",")}
    headers = _HEADERS | {_INSTANCE: os.urandom(8).hex()}
    guard = partial(_guard, {name.strip().lower() for name in names} - {""}, headers)
    app = web.Application(middlewares=[web.middleware(guard)])
    app.router.add_get("/", partial(asset, "page.html"))
    app.router.add_get("/api/status", status)
    app.add_routes([web.get(f"/{name}", partial(asset, name)) for name in FILES])
    app.add_routes([web.get(f"/api/{name}", partial(route, getattr(answers, name))) for name in ROUTES])
    async with listening(app, listen, DEFAULT_PORT, flag) as address:
        yield f"http://{address}/"


async def serve_until_cancelled(source: Source, listen: str | None, announce: Callable[[str], object]) -> None:
    async with serve_page(source, listen, "--listen") as url:
        announce(url)
        await asyncio.Event().wait()


async def _guard(
    names: set[str], headers: Mapping[str, str], request: web.Request, handler: Handler
) -> web.StreamResponse:
    """Checks the Host header against DNS rebinding, by which another site could have a browser read the cluster."""
    try:
        host = request.url.host or ""
        if host not in names:
            ip_address(host)
    except ValueError:
        return web.Response(status=403, text=f"To reach the page by a name, list that name in {HOSTS_VARIABLE}.\n")
    response = await handler(request)
    response.headers.update(headers)
    return response


def _question(query: Mapping[str, str]) -> Question:
    def number(name: str, default: int, most: int) -> int:
        given = query.get(name, str(default))
        if not (given.isascii() and given.isdigit() and len(given) < 10 and int(given) <= most):
            raise Invalid(f"{name} must be a whole number up to {most:,}, not {shown(given)}")
        return int(given)

    def switch(name: str) -> bool | None:
        return {"true": True, "false": False}.get(one_of(query.get(name), name, ("true", "false")))

    return Question(
        # An offset's plus sign arrives as a space, unless it was escaped.
        time=read_time(re.sub(r"(?<=[0-9:.]{8}) (?=..:..$)", "+", query["at"]), "at") if query.get("at") else None,
        search=query.get("q", ""),
        show=one_of(query.get("show"), "show", SHOWN) or SHOWN[0],
        offset=number("offset", 0, 10**8),
        limit=number("limit", 50, MOST_ITEMS),
        pod=query.get("pod", ""),
        node=query.get("node", ""),
        estimates=switch("estimates"),
        thorough=switch("thorough"),
        by_our_clock=bool(one_of(query.get("clock"), "clock", ("now",))),
    )
