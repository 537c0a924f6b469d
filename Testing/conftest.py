import os
from pathlib import Path

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has one core. Idle threads of BLAS, and of Elastix's OpenMP, would spin on those of the others.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def data():
    """The folder of real scans and sample files, which cannot be redistributed."""
    folder = Path(os.environ.get("GPMM_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data sets are absent; set GPMM_DATA to their folder")
    return folder


@pytest.fixture
def saved(tmp_path):
    """A function that saves text as it is, and gives the file."""

    def save(text, name="points.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save
