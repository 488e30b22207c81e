"""Matrices too large to decompose: guaranteed bounds, products and quadrature."""
