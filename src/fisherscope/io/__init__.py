"""Files: tables, posterior draws, weights and stored spectra."""
