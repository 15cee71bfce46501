"""Serve stock optuna-dashboard."""

import ipaddress
import json
import logging
import re
import socketserver
from collections.abc import Callable, Iterable
from contextlib import suppress
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import optuna_dashboard
from optuna.artifacts import FileSystemArtifactStore
from optuna.storages import BaseStorage

from nas_runner.errors import UsageError
from nas_runner.store.database import Database
from nas_runner.store.location import Location

_RENAME = re.compile(r"/api/studies/(\d+)/rename")
_LEFT_OUT = ("dashboard:plot_data:", "study:metric_names")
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
        _listen(_keeping_figures(application, database.storage), host, port, on_ready)


def _keeping_figures(application: WSGIApplication, storage: BaseStorage) -> WSGIApplication:
    """The dashboard renames a study by copying it, and leaves out its figures and the names of its objectives."""

    def keeping(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        renamed, attributes = _RENAME.fullmatch(request.get("PATH_INFO", "")), {}
        if not (renamed and request["REQUEST_METHOD"] == "POST"):
            return application(request, respond)
        with suppress(KeyError):
            attributes = storage.get_study_system_attrs(int(renamed[1]))
        body = b"".join(application(request, respond))
        if (copy := json.loads(body).get("study_id")) is not None:
            for name in (name for name in attributes if name.startswith(_LEFT_OUT)):
                storage.set_study_system_attr(copy, name, attributes[name])
        return [body]

    return keeping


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
