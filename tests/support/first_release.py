"""The first release's code, from the repository's history."""

import os
import subprocess
from pathlib import Path

COMMIT = "081c9e3"


def check_out(folder):
    """Return the environment in which Python imports that code in place of today's."""
    archive = subprocess.check_output(["git", "archive", COMMIT, "monitor", "trainer"], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return os.environ | {"PYTHONPATH": f"{folder}/monitor:{folder}/trainer"}
