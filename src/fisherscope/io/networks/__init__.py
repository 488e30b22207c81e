"""Trained networks and their inputs, read from files with no pickle and no remote code."""
