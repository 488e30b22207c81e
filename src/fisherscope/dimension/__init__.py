"""Berezniuk, Figalli, Ghigliazza and Musaelian (2020): effective dimension and description length."""
