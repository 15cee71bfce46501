"""Serve stock optuna-dashboard."""

import ipaddress
import logging
import socketserver
from collections.abc import Callable, Iterable
from contextlib import suppress
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import optuna_dashboard
from optuna.artifacts import FileSystemArtifactStore

from nas_runner.errors import UsageError
from nas_runner.store.database import Database
from nas_runner.store.location import Location

_log = logging.getLogger("nas_runner")


class _Server(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *_: object) -> None:
        """Log nothing, since the page polls every few seconds."""


def serve(storage: str, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    location = Location.parse(storage)
    with Database(location) as database:
        application = optuna_dashboard.wsgi(database.storage, FileSystemArtifactStore(location.artifacts))
        _listen(application, host, port, on_ready)


def _for_this_machine(application: WSGIApplication, host: str) -> WSGIApplication:
    """Refuse a request that names another site. A page there can point its own name at this machine."""

    def guarded(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        sites = f"//{request.get('HTTP_HOST', host)}", request.get("HTTP_ORIGIN", f"//{host}")
        with suppress(ValueError):
            if all(urlsplit(site).hostname in (host.lower(), "localhost", "127.0.0.1", "::1") for site in sites):
                return application(request, respond)
        respond("403 Forbidden", [("Content-Type", "text/plain")])
        return [b"This dashboard answers only as localhost. To serve it under another name, pass --host."]

    return guarded


def _listen(application: WSGIApplication, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    try:
        server = make_server(host, port, application, _Server, _QuietHandler)
    except (OSError, OverflowError) as error:
        raise UsageError(f"The dashboard cannot listen on {host}:{port}: {error}. Try another --port.") from None
    with server:
        if not ipaddress.ip_address(server.socket.getsockname()[0]).is_loopback:
            _log.warning(f"The dashboard has no login: anyone who can reach {host} can read and delete your studies.")
        else:
            server.set_app(_for_this_machine(application, host))
        on_ready(f"http://{host}:{server.server_port}/")
        server.serve_forever()
