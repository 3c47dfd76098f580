"""Configuration, settled once at the edge and passed down typed."""
