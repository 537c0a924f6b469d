"""Registering many cases to one reference. See docs/cohorts.md."""
