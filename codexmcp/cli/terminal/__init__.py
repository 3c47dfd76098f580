"""The chat in a terminal. Only `rich_screen`, `markdown` and `editor` import rich or prompt_toolkit."""
