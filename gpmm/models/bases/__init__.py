"""The operator `B` of a model, for each kind of kernel."""
