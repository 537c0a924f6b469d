"""Statistics of shape and appearance, one method a module. See docs/reference/analysis.md."""
