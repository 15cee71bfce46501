"""A real PostgreSQL server on a loopback port, in a folder of its own."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
import sqlalchemy as sa


def programs():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), *filter(None, [shutil.which("initdb")])]
    return Path(found[0]).resolve().parent if found else None


class Server:
    def __init__(self):
        pytest.importorskip("psycopg")
        if programs() is None:
            pytest.skip("PostgreSQL is not installed")
        self._folder = Path(tempfile.mkdtemp())
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._run("initdb", "--username", "test", "--auth", "trust", "--no-sync", "--encoding", "UTF8", "--no-locale")
        self.start()

    def start(self):
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "--log", "log", "--options", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--mode", "immediate")

    def new_database(self):
        name, address = f"d{uuid.uuid4().hex}", f"test@127.0.0.1:{self._port}"
        engine = sa.create_engine(
            f"postgresql+psycopg://{address}/postgres", isolation_level="AUTOCOMMIT", poolclass=sa.NullPool
        )
        with engine.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
        return f"postgresql://{address}/{name}"

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [programs() / program, "--pgdata", self._folder / "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)
