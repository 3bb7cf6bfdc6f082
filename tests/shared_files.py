"""Finds the public data sets and R's results, which are kept outside the repository."""

import json
import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def skip_outside_ci(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def shared_path(relative):
    path = SHARED / relative
    if not path.exists():
        skip_outside_ci(f"../shared/{relative} is missing")
    return path


def data_path(name):
    return shared_path(f"data/{name}")


def reference(name):
    return json.loads(shared_path(f"reference/{name}.json").read_text())
