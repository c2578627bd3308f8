"""What the commands that judge have in common."""

import json
import os
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

from retryproof.report.files import FORMATS, write_reports
from retryproof.search.findings import EXIT_CODES, Finding


@contextmanager
def working() -> Iterator[Callable[[str], None]]:
    """Shows progress on a terminal, and keeps what the user's code prints out of our output."""
    stream, shown = sys.stderr, 0.0

    def show(text: str) -> None:
        nonlocal shown
        if time.monotonic() > shown + 0.1 and stream.isatty():
            shown = time.monotonic()
            print(
                f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 1]}",
                end="",
                file=stream,
                flush=True,
            )

    try:
        with redirect_stdout(stream):
            yield show
    finally:
        if shown:
            print("\r\x1b[K", end="", file=stream, flush=True)


def conclude(
    arguments: Namespace, report: dict[str, Any], text: str, findings: Sequence[Finding] = ()
) -> int:
    try:
        print(json.dumps(report, indent=2) if arguments.json else text, flush=True)
    except BrokenPipeError:  # As after `| head`. The files and the exit status are still wanted.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if findings:
        paths = {name: getattr(arguments, name) for name in FORMATS}
        write_reports(paths, findings, report, arguments.postgres_dsn)
    return EXIT_CODES[report["verdict"]]
