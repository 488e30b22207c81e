"""Linear models and tanh networks, and how many of them are fitted at once."""
