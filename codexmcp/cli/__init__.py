"""The command line. Only this package prints, prompts or exits."""
