"""Formats that are newer than tests/released/ still open, whole. A new format adds samples; these never change."""

from pathlib import Path

from support.command import codexmcp

from codexmcp.config.load import load_settings
from codexmcp.config.settings import ServerConfig

SAMPLES = Path(__file__).parent


def place(sample, path, fingerprint):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = (SAMPLES / sample).read_text()
    path.write_text(text.replace("FOLDER", str(Path.cwd())).replace("FINGERPRINT", fingerprint))


def test_a_version_2_journal_resumes_with_its_clock_and_randomness(ledger, home):
    place("v2/journal.jsonl", home / "runs" / "r0123456789.jsonl", load_settings().servers["ledger"].fingerprint)
    ledger.mend()
    codexmcp("run", "--resume", "r0123456789", "--allow", "*")
    assert ledger.lines == ["!last 51a7c0ef-070d-4129-bf51-92423366a796 1799181343.527433"]


def test_the_fingerprint_that_journals_and_consent_are_filed_under():
    server = ServerConfig("a", "stdio", "prog", ("x",), {"MODE": "1", "API_KEY": "a-secret"}, Path("/srv"))
    assert server.version_1_fingerprint == "1d5fd5c6518dbf6488b550c7"
    assert server.fingerprint == "f508c8598c1472ade463fe55"
