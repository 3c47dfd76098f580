"""A refactoring of 44 files, reviewed at a pseudo-terminal of 80 columns."""

import pytest

BODY = "".join(f"value_{number} = {number}\n" for number in range(60))


@pytest.fixture
def job(terminal, project):
    (project / "src").mkdir()
    for number in range(1, 45):
        (project / "src" / f"part_{number:02}.py").write_text(f"{BODY}print(colour, {number})\n{BODY}")
    return terminal("run", "replace-text", "old=colour", "new=color", columns=80, rows=24)


def unchanged(project):
    return [file.name for file in sorted((project / "src").iterdir()) if "colour" in file.read_text()]


def test_it_is_reviewed_and_approved_in_nine_keys_with_one_file_left_out(job, project):
    job.see("[y/p/")
    screen = "\n".join(job.screen.display)
    assert "- print(colour, 1)" in screen and "+ print(color, 1)" in screen and "? files__write_file" in screen
    job.answer("p")
    job.see("[y/x/n/v]")
    screen = "\n".join(job.screen.display)
    assert "44 writes to review" in screen and 'in each: "colour" → "color"' in screen
    assert all(f"{number} src/part_{number:02}.py" in screen for number in range(1, 45))
    job.answer("x 17")
    job.answer("y")
    assert job.ended() == 0 and unchanged(project) == ["part_17.py"]
    assert "Left out by the user" in job.text


def test_paging_and_slips_approve_nothing(job, project):
    for line in ("p", "", "v 44", "yes but", "x 45", "x src/part_0*", "x 2"):
        job.answer(line)
    for text in ("+ print(color, 1)", "+ print(color, 44)", "There is no write 45", "Left out: 1,3-9. y makes 36"):
        job.see(text)
    job.press("\x04")
    assert job.ended() == 4 and len(unchanged(project)) == 44


def test_every_kind_of_write_is_named_on_the_first_page(terminal, project, store):
    (project / "job.py").write_text(
        "for n in range(200):\n    call_mcp_tool('store__put', {'key': f'a rather long name {n}', 'value': n})\n"
        "call_mcp_tool('store__frob', {'key': 'everything'})"
    )
    job = terminal("run", "job.py", columns=80, rows=24)
    job.answer("p")
    job.see("[y/x/n/v]")
    screen = "\n".join(job.screen.display)
    assert all(text in screen for text in ("201 writes", "200 × store__put", "more lines", '201 key: "everything"'))
