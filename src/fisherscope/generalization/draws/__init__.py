"""δ-estimates and errors of a posterior given as draws: a sampler's, or an ensemble."""
