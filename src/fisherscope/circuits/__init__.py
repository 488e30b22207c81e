"""Quantum circuits, free of any framework: their description, simulation and derivatives.

An adapter writes a `Circuit`. `program` recasts it as constant unitaries that alternate with
diagonal phases, so that a whole layer of rotations, and its derivatives, cost one matrix product.
`sweeps` differentiates that, and `simulation` runs the sweeps in tiles. Each family has a model:
`model` for the outcomes' probabilities, `means` for Gaussian outputs, and `states` for "quantum".
"""
