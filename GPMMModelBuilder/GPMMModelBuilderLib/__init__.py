"""The sections of the GPMM Model Builder panel, one to a file."""
