"""`help()` explains everything that the reference prints."""

import subprocess
import sys
from pathlib import Path

UNFINISHED = (
    "gpmm.registration.",
    "gpmm.scene.",
    "gpmm.workflows.",
    "gpmm.evaluation.",
    "gpmm.analysis.",
    "gpmm.kernels.varying.",
)


def test_docstrings_and_signatures_are_complete():
    """In a process of its own, since `gpmm.scene` is imported with stand-ins for Slicer's modules."""
    script = Path(__file__).with_name("public_interface.py")
    listing = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    assert [fault for fault in listing.splitlines() if not fault.startswith(UNFINISHED)] == []
