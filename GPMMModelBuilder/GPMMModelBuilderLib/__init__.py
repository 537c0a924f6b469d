"""The sections of the GPMM Model Builder panel, by their jobs."""
