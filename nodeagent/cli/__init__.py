"""The command line: parses arguments, renders results, and turns errors into exit codes."""
