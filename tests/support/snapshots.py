"""Compares all that a command printed with the text in a test."""

import re
import textwrap

PLACEHOLDERS = {
    r"plugman-[0-9a-f]{8,}": "[ENV]",
    r"\b[0-9a-f]{7,}\b": "[HASH]",
    r"(?m)^(ok +(?:git|node|claude):) .*": r"\1 [FOUND]",
}


def assert_output(project, command, expected):
    """Run a command. `expected` has its exit code, then each stream that is not empty."""
    result = project.run(*command.split())
    text = f"exit code: {result.code}\n"
    for name, stream in (("stdout", result.out), ("stderr", result.err)):
        if stream:
            text += f"--- {name}\n{stream}"
    text = text.replace(str(project.path), "[PROJECT]").replace(str(project.machine.home), "[HOME]")
    for pattern, placeholder in PLACEHOLDERS.items():
        text = re.sub(pattern, placeholder, text)
    assert text == textwrap.dedent(expected).removeprefix("\n")
