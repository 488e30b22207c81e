"""Per-input gradients from each operation's input and output gradient, with no Jacobian formed."""
