"""The effective dimension, its spectra, and their results."""
