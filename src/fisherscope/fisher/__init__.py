"""Engines: a model, its parameters and its inputs give a Fisher matrix and its spectrum."""
