import json

import pytest


@pytest.fixture
def write(project):
    """Writes text, bytes or JSON to a path, which may be relative to the project."""

    def write(name, content):
        path = project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write
