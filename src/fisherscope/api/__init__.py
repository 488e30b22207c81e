"""The public verbs and results: they coerce inputs and choose defaults."""
