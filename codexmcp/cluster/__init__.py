"""Runs a batch's items on Ray. Only a batch that asks for it imports this, as it needs the `ray` extra."""
