"""Release 0.2.0, taken from this repository's history, as a peer."""

import io
import os
import pickle
import subprocess
import sys
import tarfile
from pathlib import Path

COMMIT = "bc17da1"
HERE = Path(__file__).resolve().parent
FOLDER = HERE.parent / "build" / "release-0.2.0"


def environment():
    """For a process in which `gq_agent` and `gq_envs` are that release's."""
    if not (FOLDER / "gq_envs").is_dir():
        archive = subprocess.check_output(["git", "archive", COMMIT, "gq_agent", "envs"], cwd=HERE.parent)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(FOLDER, filter="data")
        (FOLDER / "envs").rename(FOLDER / "gq_envs")
    return os.environ | {"PYTHONPATH": str(FOLDER)}


def call(module, function, *arguments):
    """What one of the benchmarks' functions returns under that release."""
    job = pickle.dumps((module, function, arguments))
    done = subprocess.run([sys.executable, __file__], input=job, stdout=subprocess.PIPE, env=environment(), check=True)
    return pickle.loads(done.stdout)


if __name__ == "__main__":
    module, function, arguments = pickle.load(sys.stdin.buffer)
    pickle.dump(getattr(__import__(module), function)(*arguments), sys.stdout.buffer)
