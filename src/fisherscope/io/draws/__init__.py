"""Posterior draws in NumPy, CSV, CmdStan and ArviZ files. No file is ever unpickled."""
