"""Functions on arrays: calibrators, bounds and metrics."""
