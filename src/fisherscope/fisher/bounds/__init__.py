"""Guaranteed bounds on a spectrum that is too large to decompose."""
