"""Jacobian rows of any torch module, each route checked against plain autograd."""
