"""A viser server that refuses cross-origin requests, and opens no public tunnel."""

from __future__ import annotations

import contextlib
import io
import ipaddress
import socket
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import viser
from websockets.asyncio import server as websockets
from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from sago_ros.errors import SettingsError

RequestHandler = Callable[[websockets.ServerConnection, Request], Response | None]

_original_serve = websockets.serve


class SameOriginServer(viser.ViserServer):
    def __init__(self, host: str, port: int) -> None:
        try:  # viser would try a thousand ports on a bad address, and then wait forever
            socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0]).close()
        except OSError as error:
            raise SettingsError(f"Cannot listen on {host}: {error.strerror}.") from error
        host_names = {"localhost", host.lower(), socket.gethostname().lower()}
        # viser has no hook before a handshake, so it is given another `serve` while it starts.
        # setup.py bounds its version.
        websockets.serve = partial(_serve_same_origin, host_names)  # type: ignore[assignment,misc]
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # its banner
                super().__init__(host, port, verbose=False)
        finally:
            websockets.serve = _original_serve  # type: ignore[misc]

    def request_share_url(self, verbose: bool = True) -> None:
        """Do nothing: any page could request this public tunnel, even with its button hidden."""


def _serve_same_origin(
    host_names: set[str], *arguments: Any, process_request: RequestHandler, **options: Any
) -> object:
    def check_request(connection: websockets.ServerConnection, request: Request) -> Response | None:
        if not _is_same_origin(request.headers, host_names):
            return connection.respond(HTTPStatus.FORBIDDEN, "Not for other sites.\n")
        if response := process_request(connection, request):
            response.headers["X-Frame-Options"] = "DENY"
        return response

    return _original_serve(*arguments, process_request=check_request, **options)


def _is_same_origin(headers: Headers, host_names: set[str]) -> bool:
    host = headers.get("Host", "").lower()
    origin = headers.get("Origin")
    # Another site can point a name of its own at this machine, but not an address.
    if (name := urlsplit(f"//{host}").hostname or "") not in host_names:
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return False
    return origin is None or urlsplit(origin.lower()).netloc == host
