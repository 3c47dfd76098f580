"""The loop, the meta-tools, delegation and the agent generator."""
