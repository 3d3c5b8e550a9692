"""The GitHub Action, outside GitHub."""

import os
import site
import subprocess
import sys
from pathlib import Path

import yaml

from support.platforms import needs
from support.tools import ROOT


class Runner:
    """Runs the Action's shell steps as GitHub does. This Python stands in for `setup-python`."""

    def __init__(self, world, workspace):
        needs("sh")
        self.action = yaml.safe_load((ROOT / "action.yml").read_text())
        self.workspace, self.temp = workspace, world.new_folder("runner")
        self.values = {"steps.python.outputs.python-path": sys.executable}
        self.values |= {f"inputs.{k}": v["default"] for k, v in self.action["inputs"].items()}
        self.variables = world.new_machine().variables(
            {
                "RUNNER_OS": "Linux",
                "RUNNER_TEMP": str(self.temp),
                "GITHUB_ACTION_PATH": str(ROOT),
                "GITHUB_OUTPUT": str(self.temp / "output"),
                "GITHUB_STEP_SUMMARY": str(self.temp / "summary"),
                # The dependencies are borrowed, so that the test needs no network.
                "PYTHONPATH": os.pathsep.join(site.getsitepackages()),
                "PIP_NO_INDEX": "1",
                "PIP_NO_BUILD_ISOLATION": "0",
                "PIP_NO_DEPS": "1",
                "PIP_IGNORE_INSTALLED": "1",
            }
        )

    def step(self, name, **inputs):
        (step,) = (each for each in self.action["runs"]["steps"] if each.get("name") == name)
        assert "${{" not in step["run"], "an input would be run as code"
        values = self.values | {f"inputs.{key}": value for key, value in inputs.items()}
        own = {key: values.get(text.strip("${ }"), "") for key, text in step["env"].items()}
        output = Path(self.variables["GITHUB_OUTPUT"])
        output.write_text("")
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.workspace,
            env=self.variables | own,
            capture_output=True,
            text=True,
        )
        for key, _, value in (line.partition("=") for line in output.read_text().splitlines()):
            self.values[f"steps.{step['id']}.outputs.{key}"] = value
        return done
