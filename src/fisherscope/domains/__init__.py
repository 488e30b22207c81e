"""Sets of parameter values to average over."""
