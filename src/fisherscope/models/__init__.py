"""Models and their inputs: what gives outputs and their derivatives."""
