"""Run a command, and turn its end into output and an exit status."""

import atexit
import gc
import json
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import chdir, redirect_stdout
from importlib import import_module
from pathlib import Path

from vitrail.cli.arguments import make_parser
from vitrail.cli.reply import Reply, failure
from vitrail.errors import InputError


def _log_to_terminal() -> None:
    logger = logging.getLogger("vitrail")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        argv = sys.argv[1:]
        atexit.register(gc.freeze)  # or Python would take seconds to pull the libraries apart
    _log_to_terminal()
    # Ended by a scheduler, a run must still stop the temporary Prefect server.
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        args = make_parser().parse_args(argv)
        if not (folder := getattr(args, "C", Path())).is_dir():
            raise InputError(f"-C {folder}: no such folder. Make it with `vitrail init {folder}`.")
        # Whatever a library prints must not end up in the JSON.
        with chdir(folder), redirect_stdout(sys.stderr):
            reply = getattr(import_module(f"vitrail.cli.{args.module}"), args.command)(args)
    except KeyboardInterrupt:
        print("vitrail: interrupted. Finished steps are kept.", file=sys.stderr)
        reply = Reply({"error": "interrupted"}, [], 130)
    except Exception as error:
        reply = failure(error)
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
    if "--json" in argv:
        print(json.dumps(reply.data, allow_nan=False))
    elif reply.lines:
        # A terminal that lacks a letter must not turn finished work into a crash.
        encoding = sys.stdout.encoding or "utf-8"
        print(reply.text().encode(encoding, "backslashreplace").decode(encoding))
    return int(reply.exit_code)
