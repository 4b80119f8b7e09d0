"""What the first release made; make_fixtures.py says how."""

import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def released():
    return Path(__file__).parents[1] / "fixtures" / "first-release"


@pytest.fixture(scope="module")
def project(released, tmp_path_factory):
    """Greedy was its first champion and paced prices its second. A third run was killed while tuning."""
    root = tmp_path_factory.mktemp("release") / "shop"
    for path in released.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(root, filter="data")
    return root
