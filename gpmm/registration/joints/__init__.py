"""Bones that have moved against each other: a rigid motion for each, and one smooth mapping that follows them all."""
