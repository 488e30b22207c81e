"""The δ-divergence, the δ-estimate and its error."""
