"""OpenAI's two APIs behind one interface."""
