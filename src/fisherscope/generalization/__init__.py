"""Zhu and Rohwer (1995): δ-estimates and the generalisation error."""
