"""Plain records, errors and seeds."""
