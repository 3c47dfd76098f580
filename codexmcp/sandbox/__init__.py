"""The language policy, and the confined worker that runs a snippet."""
