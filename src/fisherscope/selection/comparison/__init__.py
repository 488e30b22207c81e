"""The candidates, their nested cross-validation, and the choice among them."""
