import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of real scans and sample files, which cannot be redistributed."""
    folder = Path(os.environ.get("GPMM_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data sets are absent; set GPMM_DATA to their folder")
    return folder
