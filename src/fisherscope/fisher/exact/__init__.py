"""Whole spectra, from the smaller of the Fisher and Gram matrices."""
