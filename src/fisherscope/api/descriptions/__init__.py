"""Complexity and description length."""
