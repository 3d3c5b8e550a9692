"""Edits to a manifest say what they should, however its tables are laid out."""

import random
import sys
import tomllib

import pytest

from plugman.model.ids import PluginId
from plugman.project.editor import ManifestEditor

LAYOUTS = [
    "",
    "[plugins]",
    '[plugins]\n"f@m" = "*"',
    '[plugins]\r\n# one\r\n"m@m" = "*" # two\r\n\r\n"c@m" = "^1"\r\n\r\n[groups.a]\r\nenabled = true\r\n',
    '[plugins."f@m"]\nversion = "^1"\n',
    '[plugins]\n"k@m" = "*"\n[groups.a]\nenabled = true\n[plugins."f@m"]\nversion = "^1"\n',
    '[plugins."f@m"]\nversion = "^1"\n[plugins]\n"k@m" = "*"\n',
    '[plugins]\n"f@m".version = "^1"\n"k@m" = "*"\n"f@m".enabled = false',
    '[plugins]\n[groups.a]\n[plugins."f@m"]\nenabled = true\n',
    '[plugins]\n"f@m".enabled = false\n',
    'plugins."f@m".enabled = false\nplugins."k@m" = "*"\n',
    'plugins = { "f@m" = "*" }\n',
    'plugins."f@m".version = "^1"\nplugins."k@m" = "*"\nplugins."f@m".enabled = false\n',
]


def entries(text):
    plugins = tomllib.loads(text).get("plugins", {})
    return {
        id: {"version": entry} if isinstance(entry, str) else {"version": "*"} | entry
        for id, entry in plugins.items()
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_run_of_edits_gives_the_entries_that_it_should(layout):
    for seed in range(150):
        chance, editor = random.Random(seed), ManifestEditor(layout.encode())
        expected = entries(layout)
        for _ in range(chance.randint(1, 6)):
            id, other = (PluginId(name, "m") for name in chance.sample("acfkmz", 2))
            edit = chance.choice(
                ["disable", "enable", "switch", "remove", "rename", "range", "save"]
            )
            if str(id) not in expected or edit == "range":
                editor.require(id, "^2")
                expected.setdefault(str(id), {})["version"] = "^2"
            elif edit == "disable":
                editor.set_enabled(id, False)
                expected[str(id)]["enabled"] = False
            elif edit == "enable":
                editor.set_enabled(id, None)
                expected[str(id)].pop("enabled", None)
            elif edit == "switch":
                editor.set_switch(id, True)
                expected[str(id)] = {"version": "*", "enabled": True}
            elif edit == "remove":
                editor.remove_plugin(id)
                del expected[str(id)]
            elif edit == "rename":
                editor.rename_plugin(id, other)
                expected.setdefault(str(other), expected.pop(str(id)))
            else:
                editor.to_bytes()
        assert entries(editor.to_bytes().decode()) == expected, seed


def test_new_plugins_are_sorted_in_above_the_comments_of_later_ones():
    editor = ManifestEditor(b'[plugins]\n"b@m" = "*"\n# Why d\n"d@m" = "*"\n\n[groups.g]\n')
    for name in "eca":
        editor.require(PluginId(name, "m"))
    assert editor.to_bytes().decode().split("\n") == [
        "[plugins]",
        *(f'"{name}@m" = "*"' for name in "abc"),
        "# Why d",
        *(f'"{name}@m" = "*"' for name in "de"),
        "",
        "[groups.g]",
        "",
    ]


def test_a_removed_table_leaves_the_comment_of_the_next():
    editor = ManifestEditor(b'[plugins."a@m"]\nversion = "1"\n\n# Why b\n[plugins."b@m"]\n')
    editor.remove_plugin(PluginId("a", "m"))
    assert editor.to_bytes() == b'# Why b\n[plugins."b@m"]\n'


@pytest.mark.parametrize("prefix", ["[plugins]\n{}{}", "plugins.{}plugins.{}"])
def test_a_renamed_entry_of_dotted_keys_keeps_its_comments(prefix):
    text = prefix.format('"a@m".version = "^1" # one\n', '"a@m".enabled = false # two\n')
    editor = ManifestEditor(text.encode())
    editor.rename_plugin(PluginId("a", "m"), PluginId("b", "m"))
    assert b'"b@m" = { version = "^1", enabled = false } # one # two\n' in editor.to_bytes()


@pytest.mark.parametrize("layout", [*LAYOUTS[3:6], 'plugins."old{}@m" = "*"\n'])
def test_ten_times_the_plugins_take_at_most_twelve_times_the_calls(layout):
    def calls(count):
        text = "".join(map(layout.format, range(count))) if "{}" in layout else layout
        editor, events = ManifestEditor(text.encode()), []
        sys.setprofile(lambda *_: events.append(None))
        try:
            for number in range(count):
                editor.require(PluginId(f"p{number * 7 % count}", "m"))
            editor.to_bytes()
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(400) < 12 * calls(40)
