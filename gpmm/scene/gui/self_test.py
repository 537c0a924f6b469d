"""What the modules' self-tests share."""

import time
from typing import Any

import slicer


def press(panel: Any, button: Any) -> str:
    """Click a button, wait for its job, and return what the panel then says. A failure is an `AssertionError`."""
    assert button.enabled, f"{button.objectName} is disabled"
    button.click()
    deadline = time.monotonic() + 300
    while panel.job is not None:
        assert time.monotonic() < deadline, f"{button.objectName} is still running"
        slicer.app.processEvents()
        time.sleep(0.01)
    assert panel.status.message.text or not panel.status.doubts.text, panel.status.doubts.text
    return panel.status.message.text
