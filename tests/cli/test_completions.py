"""Completion in real shells."""

import os
import subprocess

import pytest

from support.tools import require

COMPLETE = {
    "bash": 'eval "$(plugman completions bash)"; COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1));'
    " _plugman_completion plugman; printf '%s\\n' \"${{COMPREPLY[@]}}\"",
    "zsh": "compdef() {{ :; }}; compadd() {{ print -l $completions; }}; _describe() {{ print -l $completions_with_descriptions; }};"
    ' eval "$(plugman completions zsh)"; words=({line}); CURRENT=${{#words}}; _plugman_completion',
    "fish": "plugman completions fish | source; complete -C '{line}'",
}


@pytest.mark.parametrize("shell", COMPLETE)
def test_the_shell_completes_commands_and_ids(world, market, project, shell):
    def complete(line):
        done = subprocess.run(
            [require(shell), "-c", COMPLETE[shell].format(line=line)],
            cwd=project.path,
            env=project.machine.variables({"PATH": f"{tools}:{os.environ['PATH']}"}),
            capture_output=True,
            text=True,
        )
        return sorted(each.split("\t")[0].split(":")[0] for each in done.stdout.splitlines())

    tools = world.launcher()
    market.stage("deploy-kit")
    market.stage("unrelated")
    market.publish("deploy")
    project.ok("install", "deploy-kit")

    assert complete("plugman outd") == ["outdated"]
    assert complete("plugman info dep") == ["deploy-kit@m", "deploy@m"]
    assert complete("plugman remove dep") == ["deploy-kit@m"]
