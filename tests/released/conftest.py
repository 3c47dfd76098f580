import os
import sys

import pytest
from released.places import install, install_shop
from support.command import COMMAND


@pytest.fixture(autouse=True)
def commands(tmp_path_factory, monkeypatch):
    """A folder at the head of the PATH, which has `codexmcp`, `llm` and the server `shop`."""
    folder = tmp_path_factory.mktemp("bin")
    install(folder, "codexmcp", *COMMAND)
    install(folder, "llm", sys.executable, "-m", "llm")
    install_shop(folder)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder
