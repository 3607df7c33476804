import subprocess
import sys

import pytest

STUCK = """
import time
from flowsight.training.parallel import each
each("Waiting", lambda _: (print("working", flush=True), time.sleep(60)), range(4))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="jobs are forked on Linux only")
def test_workers_end_with_a_run_that_is_killed():
    with subprocess.Popen([sys.executable, "-c", STUCK], stdout=subprocess.PIPE) as run:
        assert run.stdout.readline().startswith(b"working")
        run.kill()
        run.communicate(timeout=30)  # the pipe closes with the last process that holds it
