"""Models and posteriors of other frameworks, each imported only when one is passed."""
