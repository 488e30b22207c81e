"""Berezniuk et al. (2020): effective dimension and description length."""
