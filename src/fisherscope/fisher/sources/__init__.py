"""Where Jacobian rows come from: one interface, and one source for each kind of model."""
