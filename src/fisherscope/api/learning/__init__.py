"""Learning by the δ-divergence: projections, losses, rules and their risk."""
