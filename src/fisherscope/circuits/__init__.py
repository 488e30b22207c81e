"""Quantum circuits, free of any framework: their description, simulation and derivatives.

An adapter writes a `Circuit`. `program` recasts it as constant unitaries that alternate with
diagonal phases, so that a whole layer of rotations, and its derivatives, cost one matrix product.
`sweeps` differentiates that, `readout` turns amplitudes into outcomes, and `model` joins them.
"""
