"""The sections of the GPMM Registration panel, one to a file."""
