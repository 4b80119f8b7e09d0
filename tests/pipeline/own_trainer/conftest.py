"""The trainer of docs/trainer.md, and data on which it can reach a loss of 0."""

import re
from pathlib import Path

import numpy as np
import pytest

GUIDE = Path(__file__).parents[3] / "docs" / "trainer.md"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder with fit.py and houses.csv."""
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "fit.py").write_text(re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[0])
    features = np.random.default_rng(0).normal(size=(200, 3))
    np.savetxt(folder / "houses.csv", np.column_stack([features, features @ [1, -2, 3]]), delimiter=",")
    return folder


@pytest.fixture(scope="session")
def guide_commands():
    """The guide's two commands, as it prints them."""
    return next(block for block in GUIDE.read_text().split("```") if "--trainer fit.py" in block)
