"""The `xdog-ai` command. `parser` describes it; each other module is named for a command."""
