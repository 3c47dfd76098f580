"""Listings are compared with those of git itself."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not shutil.which("git"), reason="needs git")]

NAMES = ["a", "b.log", "ab.txt", "a b", "c ", "#x", "!y", "[z]", "7", "é.txt"]
FOLDERS = ["", "d/", "d/e/", "d/e/d/", "build/", "build/d/", "x.log/"]
TREE = {folder + name: "" for folder in FOLDERS for name in NAMES}
PIECES = ["a", "d", "e", "build", "*", "**", "***", "*.log", "*.txt", "?", "a*", "*b*", "*.*t", "a b", "a  "]
PIECES += ["[a-c]*", "[!a]*", "[^d]", "[[:digit:]]", "[[:nope:]]", "[c-a]", "[]a]", "[a-]", "["]
PIECES += ["#x", "é*", r"\#x", r"\!y", r"\[z\]", r"c\ ", "a\\"]


def git(folder, *arguments):
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.invalid", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout


def listed_by_git(folder):
    listing = git(folder, "-c", "core.ignorecase=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return sorted(os.fsdecode(listing).split("\0")[:-1])


def random_rules(chance):
    def rule():
        body = "/".join(chance.choices(PIECES, k=chance.choice([1, 1, 1, 2, 2, 3])))
        return chance.choice(["", "", "!"]) + chance.choice(["", "", "/"]) + body + chance.choice(["", "", "/"])

    return chance.choice(["", "\ufeff"]) + chance.choice(["\n", "\r\n"]).join(rule() for _ in range(6))


@pytest.mark.parametrize("seed", range(4))
async def test_random_rules(files, seed):
    chance = random.Random(seed)
    files.make(TREE)
    git(files.root, "init")
    for _ in range(40):
        sources = [".gitignore", "d/.gitignore", "d/e/.gitignore", ".git/info/exclude"]
        rules = {name: random_rules(chance) for name in sources}
        files.make(rules)
        assert await files.names() == listed_by_git(files.root), rules


async def test_a_root_inside_a_repository(files):
    files.make(TREE | {".gitignore": "*.log\n/d/e/a\n/a b\n", "d/.gitignore": "!/b.log\n"})
    git(files.root, "init")
    files.make({".git/info/exclude": "7\n"})
    assert await files.names(path="d") == [f"d/{name}" for name in listed_by_git(files.root / "d")]
    files.root /= "d"
    assert await files.names() == listed_by_git(files.root)


@pytest.mark.parametrize(("version", "hashes"), [("2", "sha1"), ("3", "sha1"), ("4", "sha1"), ("2", "sha256")])
async def test_tracked_files_are_never_ignored(files, version, hashes):
    long = "build/" + "n" * 200
    files.make(TREE | {".gitignore": "*.log\nbuild/\n", "build/.gitignore": "!a\n", long: ""})
    git(files.root, "init", f"--object-format={hashes}")
    assert "b.log" not in await files.names()
    git(files.root, "add", "-f", "b.log", "build/d/7", long, "d/e")
    if version != "2":
        git(files.root, "add", "-f", "--intent-to-add", "d/b.log")
    git(files.root, "update-index", "--index-version", version)
    assert await files.names() == listed_by_git(files.root)
    assert {"b.log", "build/d/7"} <= set(await files.names())


async def test_a_damaged_index_is_passed_over(files):
    files.make({"a": "", ".git/index": b"DIRC\0\0\0\2\xff\xff\xff\xff" + b"x" * 99})
    assert await files.names() == ["a"]


async def test_a_linked_work_tree_and_personal_rules(files, project):
    files.make(TREE)
    git(files.root, "init")
    git(files.root, "commit", "--allow-empty", "-m", "Start")
    git(files.root, "worktree", "add", project / "linked")
    files.make({".git/info/exclude": "7\n"})
    (Path.home() / ".gitconfig").write_text("[core]\n\texcludesFile = ~/rules # mine\n")
    (Path.home() / "rules").write_text("*.log\n")
    files.root = project / "linked"
    files.make(dict.fromkeys(["7", "a", "b.log"], ""))
    assert await files.names() == listed_by_git(files.root) == ["a"]


async def test_a_nested_repository_has_its_own_rules(files):
    files.make({".gitignore": "*.log\n", "inner/a.log": "", "inner/b": "", "inner/.git/info/exclude": "b\n"})
    assert await files.names() == [".gitignore", "inner/a.log"]


async def test_an_ignored_folder_can_be_asked_for_by_name(files):
    files.make({".gitignore": "*\n", "build/a": "text"})
    assert await files.names() == await files.found("text") == []
    assert await files.names(path="build") == ["build/a"]


async def test_hostile_rules_do_not_hang(files):
    deep = "a/" * 40 + "a" * 200
    files.make({".gitignore": "\n".join(["*a" * 40 + "b", "**/a/" * 20 + "b", "[" * 200_000]), deep: ""})
    assert await files.names() == [".gitignore", deep]
