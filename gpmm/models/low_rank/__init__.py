"""Low-rank factors of kernels that have no structure to use."""
