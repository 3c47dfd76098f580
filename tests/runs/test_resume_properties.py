"""Seeded random histories of failures, lost connections, previews and missing consent, each resumed to its end."""

import random
import re
from collections import Counter

import pytest
from support.runtimes import Rig

pytestmark = pytest.mark.anyio
JOB = """
import asyncio
async def write(line):
    await call_mcp_tool("ledger__echo", {"line": line.strip("!")})
    await call_mcp_tool("ledger__write", {"line": line})
async def main(batches: list, crash_at: int):
    for number, batch in enumerate(batches):
        assert number != crash_at
        await asyncio.gather(*map(write, batch))
"""


@pytest.mark.parametrize("seed", range(12))
async def test_every_write_is_made_exactly_once(ledger, seed):
    chance = random.Random(seed)
    batches = [chance.choices(["a", "a", "b", "c", "!d", "e"], k=chance.randint(1, 5)) for _ in range(6)]
    batches.insert(chance.randrange(6), ["die"])
    async with Rig(allow=["write"]) as allowed, Rig() as unallowed:
        run, decisions = (await allowed.run(JOB, {"batches": batches, "crash_at": 1})).run, {}
        for attempt in range(40):
            if attempt == 3:
                ledger.mend()
            rig, dry_run = chance.choice([allowed] * 3 + [unallowed]), chance.random() < 0.2
            args = {"crash_at": chance.randrange(7) if attempt < 8 else -1}
            result = await rig.run(None, args, resume=run, decisions=decisions, dry_run=dry_run)
            if doubt := re.search(r"Call (\d+) to ledger__write was sent", result.error or ""):
                decisions = {int(doubt[1]): "skip"}  # Only "die" goes unanswered, and it does reach the ledger.
            assert "in its place" not in (result.error or "")
            if result.status == "completed" and not dry_run:
                break
    assert result.status == "completed"
    assert Counter(ledger.lines) == Counter(line for batch in batches for line in batch)
