"""The sections of the GPMM Registration panel, by their jobs."""
