"""Posteriors: given as draws, in closed form, or by Laplace's approximation."""
