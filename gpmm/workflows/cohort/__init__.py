"""Registering many cases to one reference. See docs/reference/cohort-folder.md."""
