"""Fitting a family to the δ-estimate: projections (Theorems 4 and 8), rules (11) and (12)."""
