"""The `fisherscope` command, one file a subcommand."""
