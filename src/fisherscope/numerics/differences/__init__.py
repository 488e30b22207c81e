"""Derivatives of a function that can only be called, with their measured error."""

from fisherscope.numerics.differences.extrapolation import Slopes, differentiate

__all__ = ["Slopes", "differentiate"]
