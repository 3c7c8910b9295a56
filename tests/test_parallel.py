import os
import subprocess
import sys
import time

import pytest

from vitrail.data.parallel import map_files
from vitrail.errors import InputError


def slowly(item):
    time.sleep(0.002)
    if item < 0:
        raise InputError("negative")
    return item * 2


def test_results_keep_their_order_and_errors_come_through():
    assert list(map_files("x", slowly, range(300))) == list(range(0, 600, 2))
    with pytest.raises(InputError, match="negative"):
        list(map_files("x", slowly, [*range(300), -1]))


def test_no_worker_outlives_a_killed_run():
    code = (
        "import os, time; from vitrail.data.parallel import map_files\n"
        "for pid in map_files('x', lambda _: time.sleep(.01) or os.getpid(), range(9999)):"
        " print(pid, flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as run:
        pids = {int(run.stdout.readline()) for _ in range(50)}
        run.kill()
        run.communicate(timeout=20)  # ends only once every holder of the pipe has gone
    assert len(pids) > 1 or len(os.sched_getaffinity(0)) == 1
