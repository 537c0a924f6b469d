"""`python -m gpmm` is the `gpmm` command."""

import sys

from gpmm.cli.main import main

sys.exit(main())
