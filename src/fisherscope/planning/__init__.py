"""Optimal experimental design: which observations to make, and how near the best the choice is."""
