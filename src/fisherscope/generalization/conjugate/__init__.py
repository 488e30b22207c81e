"""Priors that data update in closed form, with their δ-estimates and irreducible errors.

Each has a gap G ≥ 0 with p̂ = ⟨p⟩·exp(-(1-δ)G), for each outcome or for the whole mass. Theorem
6's spread, (⟨p⟩ - p̂)/(1-δ), then follows from G with no cancellation at δ = 1.
"""
