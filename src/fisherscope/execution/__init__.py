"""How work runs: progress, memory limits, checkpoints and workers."""
