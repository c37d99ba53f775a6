"""Decides which requests reach the station, and who is making them."""

import re
from hmac import compare_digest
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wiltscout.errors import WiltscoutError
from wiltscout.sync.batch import MAX_BYTES
from wiltscout.sync.trust import is_loopback
from wiltscout_tools.inventory import tokens
from wiltscout_tools.inventory.database import Station
from wiltscout_tools.inventory.people import Actor, Forbidden, Role, local_actor

COOKIE = "wiltscout_token"
MAX_BODY_BYTES = {"/api/batches": MAX_BYTES, "/api/merge/take": MAX_BYTES, "/api/holdings": 1 << 20}
MAX_OTHER_BYTES = 256 << 10
SHARED = Actor("the shared token", "forester")
# The program itself, which holds no data.
_OPEN_TO_ALL = re.compile(r"/|/station\.crt|/(page|leaflet)/.*")
# The least role. For any other path, a viewer may read and a crew may write.
_ROLES: dict[str, Role] = {
    "/api/batches": "aircraft",
    "/api/holdings": "aircraft",
    "/api/session": "viewer",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _needs(role: Role) -> Any:
    async def actor(request: Request) -> Actor:
        request.state.actor.require(role)
        return request.state.actor

    return Depends(actor)


# As a route's parameter, each names the least role and gives the actor.
Viewer = Annotated[Actor, _needs("viewer")]
Crew = Annotated[Actor, _needs("crew")]
Forester = Annotated[Actor, _needs("forester")]


def token_of(request: Request) -> str:
    bearer = request.headers.get("authorization", "").partition(" ")[2]
    return bearer or request.cookies.get(COOKIE, "")


def is_signed_in(request: Request) -> bool:
    return request.state.actor is not None


class Guard:
    def __init__(self, app: ASGIApp, station: Station, shared_token: str | None) -> None:
        self.app = app
        self._station = station
        self._shared_token = shared_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        limit = MAX_BODY_BYTES.get(scope["path"], MAX_OTHER_BYTES)
        received = 0
        too_large = HTTPException(413, f"This request may hold {limit} bytes at most.")

        async def receive_counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large
            return message

        async def send_hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "private, no-cache")
            await send(message)

        request = Request(scope)
        try:
            refusal = await run_in_threadpool(self._refusal, request)
        except WiltscoutError as error:
            is_forbidden = isinstance(error, Forbidden)
            # Before signing in, nobody is told where the database is.
            why = str(error) if is_forbidden else "The station cannot reach its database."
            refusal = HTTPException(403 if is_forbidden else 503, why)
        if not refusal and int(request.headers.get("content-length", 0)) > limit:
            refusal = too_large
        app = JSONResponse({"detail": refusal.detail}, refusal.status_code) if refusal else self.app
        await app(scope, receive_counted, send_hardened)

    def _identify(self, request: Request) -> None:
        storage = self._station.storage
        given = token_of(request)
        actor = None
        if self._shared_token and compare_digest(given.encode(), self._shared_token.encode()):
            actor = SHARED
        elif given:
            actor = tokens.actor_of(storage, given)
        request.state.signs_in = bool(actor or self._shared_token or tokens.any_issued(storage))
        request.state.actor = actor if request.state.signs_in else local_actor()

    def _refusal(self, request: Request) -> HTTPException | None:
        self._identify(request)
        headers = request.headers
        host = headers.get("host", "")
        path = request.scope["path"]
        is_reading = request.method in ("GET", "HEAD")
        # Any site can point a name of its own at 127.0.0.1, and so pass for the station's page.
        if not request.state.signs_in and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
            return HTTPException(403, "Without a token, the station answers only to localhost.")
        if not (is_reading and _OPEN_TO_ALL.fullmatch(path)):
            own = f"{request.scope['scheme']}://{host}"
            site = headers.get("sec-fetch-site", "none")
            if headers.get("origin", own) != own or site not in ("none", "same-origin"):
                return HTTPException(403, "Another site's page may not use the station.")
            if (request.method, path) == ("DELETE", "/api/session"):
                return None  # a revoked token must still be able to leave
            if not is_signed_in(request):
                return HTTPException(401, "The token is missing, wrong or revoked.")
            request.state.actor.require(_ROLES.get(path, "viewer" if is_reading else "crew"))
        # A page can send a form anywhere unasked, but not JSON.
        is_json = headers.get("content-type", "").partition(";")[0].strip() == "application/json"
        if not is_reading and not is_json:
            return HTTPException(415, "Send application/json.")
        return None
