"""Moves a user's folder that 0.1.0 wrote to another path and port.

That version files some things under a digest of a path or a URL. Its rules are written out here, and nothing is
imported from codexmcp, so a change to the present rules fails the tests instead of moving the sample with it.
"""

import gzip
import json
import shlex
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

HERE = Path(__file__).parent
SAMPLE = HERE / "sample"
SECRET = "shop-7c1f09be52d4a683"
LOGINS = ("tracker", "wiki")


def digest(value):
    return sha256((value if isinstance(value, str) else json.dumps(value, sort_keys=True)).encode()).hexdigest()


def fingerprint(name, transport, command="", args=(), cwd=None, url="", env=None):
    return digest([name, transport, command, args, str(cwd), url, env or {}, {}])[:24]


@dataclass
class Place:
    user: str
    origin: str

    def names(self):
        """Every string in the sample that depends on the place. The server `shop` has none, and is left as it is."""
        project, plain, url = f"{self.user}/project", f"{self.user}/plain", f"{self.origin}/mcp"
        names = {
            "user": self.user,
            "origin": self.origin,
            "trust": digest(project)[:32],
            "project chats": digest(project)[:16],
            "plain chats": digest(plain)[:16],
            "files": fingerprint("files", "in-process", args=[plain, "--tools=1"]),
            "depot": fingerprint("depot", "stdio", "shop", cwd=project),
            "tokens": digest(["", "local", url, None]),
            "files shape": digest([fingerprint("files", "in-process", args=[plain, "--tools=1"]), "write_file"])[:32],
        }
        names["depot shape"] = digest([names["depot"], "order"])[:32]
        for name in LOGINS:
            names[name] = fingerprint(name, "http", url=url)
            names[f"{name} login"] = digest([name, url])[:24]
            names[f"{name} shape"] = digest([names[name], "echo"])[:32]
        return names


NOWHERE = Place("/USER", "http://127.0.0.1:PORT")


def moved(text, old, new):
    for before, after in zip(old.names().values(), new.names().values(), strict=True):
        text = text.replace(before, after)
    return text


def pack(place):
    """Writes the sample: a database as SQL and a large file compressed, and otherwise byte for byte."""
    for path in filter(Path.is_file, Path(place.user).rglob("*")):
        name = moved(str(path.relative_to(place.user)), place, NOWHERE)
        if path.suffix == ".sqlite3":
            with closing(sqlite3.connect(path)) as database:
                name, text = f"{name}.sql", "\n".join(database.iterdump()) + "\n"
        else:
            text = path.read_bytes().decode()
        data = moved(text, place, NOWHERE).encode()
        if len(data) > 100_000:
            name, data = f"{name}.gz", gzip.compress(data, mtime=0)
        (SAMPLE / name).parent.mkdir(parents=True, exist_ok=True)
        (SAMPLE / name).write_bytes(data)


def unpack(place):
    for path in filter(Path.is_file, SAMPLE.rglob("*")):
        target = Path(place.user, moved(str(path.relative_to(SAMPLE)), NOWHERE, place))
        data = path.read_bytes()
        if target.suffix == ".gz":
            target, data = target.with_suffix(""), gzip.decompress(data)
        text = moved(data.decode(), NOWHERE, place)
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.suffix == ".sql":
            with closing(sqlite3.connect(target.with_suffix(""))) as database:
                database.executescript(text)
        else:
            target.write_bytes(text.encode())
    for path in [Path(place.user, "codexmcp"), *Path(place.user, "codexmcp").rglob("*")]:
        path.chmod(0o700 if path.is_dir() else 0o600)  # Git keeps no modes.


def install(folder, name, *command):
    """Puts a command of that name in a folder for the PATH."""
    (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    (folder / name).chmod(0o700)


def install_shop(folder):
    install(folder, "shop", sys.executable, "-S", HERE / "shop.py")
