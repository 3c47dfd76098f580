import pytest
from support.command import codexmcp

from codexmcp.cli.project import Project
from codexmcp.core.errors import UsageError


@pytest.fixture
def library():
    library = Project(may_ask=False).library
    library.store.add("job", "1", "Gives a number")
    library.revise(library.get("job"), "2\r\n", "Gives a number")
    return library


def listed(library):
    return [(each.source, each.revision) for each in library.all(pytest.fail) if each.name == "job"]


def test_a_cron_line_works_after_an_export(library, project):
    assert "codexmcp trust" in codexmcp("snippets", "export", "job").err
    assert (project / "snippets/job.py").is_file()
    assert [codexmcp("run", name).json for name in ("job", "job@1")] == [2, 1]
    assert codexmcp("snippets", "check").out == "job: ok\n"


@pytest.mark.parametrize("exported", ["job", "job@1"])
def test_the_name_follows_whichever_is_edited(library, project, exported):
    file = project / "snippets/job.py"
    library.export(library.get(exported), file)
    assert listed(library) == [("store", 2)]
    library.revise(library.get_stored("job"), "3", "")
    assert library.get("job").code == "3"

    file.write_text("4")
    with pytest.raises(UsageError, match="they differ"):
        library.get("job")

    library.export(library.get("store:job"), file)
    file.write_text("5")
    with pytest.raises(UsageError, match="not trusted"):
        library.get("job")
    Project().trust.grant()
    assert [library.get(name).code for name in ("job", "job@1", "store:job")] == ["5", "1", "3"]
    assert listed(library) == [("project", None)]


def test_a_file_that_was_not_exported_does_not_take_the_name(library, project):
    (project / "snippets").mkdir()
    (project / "snippets/job.py").write_text("9")
    Project().trust.grant()
    with pytest.raises(UsageError, match="project:job or store:job"):
        library.get("job")


def test_an_export_cannot_take_another_snippets_name(library, project):
    with pytest.raises(UsageError, match="would clash"):
        library.export(library.get("find-todos"), project / "snippets/job.py")
    assert library.get("job").source == "store"
