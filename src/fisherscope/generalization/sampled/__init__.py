"""A model's posterior by Hamiltonian Monte Carlo."""
