"""Private folders and throwaway servers that are gone afterwards, however this process ends."""

import glob
import os
import pwd
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from retryproof.errors import Unavailable

Client = TypeVar("Client")

# The shell outlives us: it waits for our end of its input to close, which even SIGKILL does. A
# line of input restarts the server. One that is still starting may ignore the first signal.
_SUPERVISOR = """
{prepare}
again=yes
while [ "$again" ]; do
    {server} &
    server=$!
    read -r again
    while kill -{signal} $server 2>/dev/null; do sleep 0.01; done
    wait $server
done
rm -rf "$0"
"""
_POSTGRES_HOMES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)
NO_POSTGRES = (
    "PostgreSQL's server programs were not found. Install them (`apt-get install postgresql`, "
    "`brew install postgresql` or `conda install postgresql`), or pass --postgres-dsn"
)
NO_REDIS = (
    "redis-server was not found. Install version 7 or later (`apt-get install redis-server`, "
    "`brew install redis` or `conda install redis-server`)"
)


class Scratch:
    """A folder that only its owner can enter, and at most one server that lives in it."""

    def __init__(self, owner: pwd.struct_passwd | None = None, *, in_memory: bool = True) -> None:
        parent = "/dev/shm" if in_memory and os.access("/dev/shm", os.W_OK) else None
        self.path = Path(tempfile.mkdtemp(prefix="retryproof-", dir=parent))
        self._identity: dict[str, Any] = {}
        self._shell: subprocess.Popen[bytes] | None = None
        if owner:
            os.chown(self.path, owner.pw_uid, owner.pw_gid)
            self._identity = {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}

    def serve(self, server: Sequence[str], signal: str, prepare: Sequence[str] = ()) -> None:
        # A server that fails writes a marker, so that nobody waits for it.
        failed = "|| : > failed"
        script = _SUPERVISOR.format(
            prepare=f"{shlex.join(prepare)} {failed}" if prepare else "",
            server=shlex.join(server),
            signal=signal,
        )
        with open(self.path / "log", "wb") as log:
            self._shell = subprocess.Popen(
                ["sh", "-c", script, str(self.path)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self.path,
                start_new_session=True,
                **self._identity,
            )

    def restart(self) -> None:
        """Stop the server with its signal and start it again. This waits for neither."""
        assert self._shell and self._shell.stdin
        self._shell.stdin.write(b"yes\n")
        self._shell.stdin.flush()

    def connect(self, attempt: Callable[[], Client], refusal: type[Exception]) -> Client:
        """Try until the server has started."""
        deadline = time.monotonic() + 60
        while True:
            try:
                return attempt()
            except refusal as error:
                if (self.path / "failed").exists() or time.monotonic() > deadline:
                    log = (self.path / "log").read_text(errors="replace")[-2000:]
                    self.close()
                    raise Unavailable(f"the throwaway server did not start:\n{log}") from error
                time.sleep(0.01)

    def close(self) -> None:
        if self._shell:
            self._shell.communicate()
        shutil.rmtree(self.path, ignore_errors=True)


def postgres_programs() -> Path | None:
    found = [shutil.which("initdb")]
    for pattern in _POSTGRES_HOMES:
        found += sorted(glob.glob(f"{pattern}/initdb"), key=lambda path: (len(path), path))[::-1]
    folders = (Path(initdb).resolve().parent for initdb in found if initdb)
    return next((folder for folder in folders if (folder / "postgres").exists()), None)


def start_postgres(*settings: str) -> tuple[Scratch, str]:
    """A new cluster that listens only on a socket in its private folder, and its DSN."""
    programs = postgres_programs()
    if programs is None:
        raise Unavailable(NO_POSTGRES)
    owner = None
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        names = {account.pw_name for account in pwd.getpwall()}
        owner = pwd.getpwnam("postgres" if "postgres" in names else "nobody")
    scratch = Scratch(owner, in_memory=False)
    options = ("listen_addresses=", f"unix_socket_directories={scratch.path}", *settings)
    scratch.serve(
        [str(programs / "postgres"), "-D", "data", "-p", "5432", *(f"-c{it}" for it in options)],
        signal="QUIT",  # No checkpoint and no flush: the next start is a crash recovery.
        prepare=[
            str(programs / "initdb"),
            *("-D", "data", "-U", "retryproof", "-A", "trust", "-E", "UTF8"),
            *("--no-locale", "--no-sync"),
        ],
    )
    return scratch, f"host={scratch.path} port=5432 user=retryproof dbname=postgres"


def start_redis(password: str) -> tuple[Scratch, str]:
    """A new server that listens only on a socket in its private folder, and that socket."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        raise Unavailable(NO_REDIS)
    scratch = Scratch()
    address = str(scratch.path / "socket")
    settings = f'port 0\nunixsocket {address}\nsave ""\nrequirepass {password}\n'
    (scratch.path / "redis.conf").write_text(settings)
    scratch.serve([program, "./redis.conf"], signal="TERM")
    return scratch, address
