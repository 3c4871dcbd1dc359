"""Runs one case of `speed.py` on one core: once for each line on standard input."""

import contextlib
import importlib
import json
import os
import resource
import sys
import time

if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    module, name, *arguments = json.loads(sys.argv[1])
    with contextlib.redirect_stdout(sys.stderr):
        run, amount = getattr(importlib.import_module(module), name)(*arguments)
    print(flush=True)
    for _ in sys.stdin:
        started = time.process_time()
        run()
        seconds = time.process_time() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(amount / seconds, peak, flush=True)
