"""Run both modules' self-tests in the desktop application, from the root of a checkout:

Slicer --testing --python-script Testing/run_in_slicer.py --additional-module-paths GPMMRegistration GPMMModelBuilder
"""

import traceback

import slicer

status = 0
for name in ("GPMMRegistration", "GPMMModelBuilder"):
    try:
        slicer.selfTests[name](msec=1)
        print(f"{name}: passed")
    except Exception:
        traceback.print_exc()
        print(f"{name}: FAILED")
        status = 1
slicer.util.exit(status)
