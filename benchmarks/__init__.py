"""Times codexmcp against its targets and its rivals. Run `python -m benchmarks --help` in a checkout."""
