"""Variables and file names are taken as they were meant."""

import pytest


@pytest.mark.parametrize(
    ("value", "is_offline"), [("off", False), (" No", False), ("", False), ("ON", True)]
)
def test_the_offline_variable_takes_the_usual_words(market, project, value, is_offline):
    market.publish("a")
    result = project.run("install", "a", env={"PLUGMAN_OFFLINE": value})
    assert (result.code, "offline" in result.err) == (int(is_offline), is_offline)


def test_any_other_word_is_an_error(project):
    said = project.fails("list", env={"PLUGMAN_OFFLINE": "never"}).err
    assert "`PLUGMAN_OFFLINE` must be on or off, not `never`" in said


@pytest.mark.parametrize("option", [["--settings", "missing.json"], ["--settings=."]])
def test_run_names_a_settings_file_that_it_cannot_read(market, project, option):
    market.publish("a")
    project.ok("install", "a")

    said = project.fails("run", "claude", *option).err

    assert "cannot read the settings file" in said
    assert "disk" not in said
