"""Real git repositories, which a scratch machine reaches as `github.com/<owner>/<name>`."""

import os
import shutil
import subprocess

from support.files import Executable, skill, write
from support.platforms import SYSTEM_VARIABLES, has
from support.tools import require


def git(folder, *arguments, date=None, check=True):
    who = {"NAME": "Test", "EMAIL": "test@example.com", **({"DATE": date} if date else {})}
    environment = {
        f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()
    }
    environment |= {
        **SYSTEM_VARIABLES,
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
    }
    line = [require("git"), *map(str, arguments)]
    done = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done.stdout.strip()


def plugin_files(name, version="1.0.0", *, files=None, **manifest):
    """A plugin whose one skill is named after its version, so the host shows which it loaded."""
    versioned = {"version": version} if version else {}
    return {
        ".claude-plugin/plugin.json": {"name": name, **versioned, **manifest},
        f"skills/v{(version or '0').replace('.', '-')}/SKILL.md": skill(),
        **(files or {}),
    }


def needs(name, version=None, marketplace=None):
    fields = {"name": name, "version": version, "marketplace": marketplace}
    return {key: value for key, value in fields.items() if value}


class Repo:
    def __init__(self, served, repo):
        self.repo = repo
        self.url = f"https://github.com/{repo}.git"
        self.path = served / f"{repo}.git"
        self.path.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main", "--template=")
        self._executables = set()

    @property
    def source(self):
        return {"source": "github", "repo": self.repo}

    def git(self, *arguments, **options):
        return git(self.path, *arguments, **options)

    def write(self, files):
        write(self.path, files)
        self._executables -= files.keys()
        self._executables |= {name for name in files if isinstance(files[name], Executable)}

    def commit(self, files=None, *, tag=None, date=None):
        self.write(files or {})
        self.git("-c", "core.symlinks=true", "add", "--all")
        if not has("modes"):
            present = [name for name in self._executables if (self.path / name).exists()]
            self.git("update-index", "--chmod=+x", "--", *present)
        self.git("commit", "--quiet", "--allow-empty", "--message=change", date=date)
        if tag:
            self.git("tag", "--force", tag)
        return self.git("rev-parse", "HEAD")

    def publish(self, name, version="1.0.0", *, tag=None, date=None, **plugin):
        """Make the whole repository this one plugin."""
        shutil.rmtree(self.path / "skills", ignore_errors=True)
        return self.commit(plugin_files(name, version, **plugin), tag=tag, date=date)

    def go_down(self):
        self.path.rename(self.path.with_suffix(".down"))

    def come_back(self):
        self.path.with_suffix(".down").rename(self.path)


class Market(Repo):
    def __init__(self, served, repo, name, **catalog):
        super().__init__(served, repo)
        self.name = name
        self.catalog = {"name": name, "owner": {"name": "Test"}, **catalog}
        self.entries = {}

    def stage(self, name, version="1.0.0", *, folder=None, entry=None, **plugin):
        """Write a plugin and its entry, without committing."""
        folder = folder or f"plugins/{name}"
        shutil.rmtree(self.path / folder, ignore_errors=True)
        files = plugin_files(name, version, **plugin)
        self.write({f"{folder}/{path}": content for path, content in files.items()})
        self.entries[name] = {"name": name, "source": f"./{folder}", **(entry or {})}

    def publish(self, name, version="1.0.0", *, tag=None, date=None, **plugin):
        self.stage(name, version, **plugin)
        return self.commit(tag=tag, date=date)

    def release(self, name, version, **plugin):
        return self.publish(name, version, tag=f"{name}--v{version}", **plugin)

    def list(self, name, source, *, date=None, **entry):
        """Commit an entry, leaving its files to the caller."""
        self.entries[name] = {"name": name, "source": source, **entry}
        return self.commit(date=date)

    def commit(self, files=None, **options):
        catalog = self.catalog | {"plugins": [*self.entries.values()]}
        return super().commit(
            {".claude-plugin/marketplace.json": catalog, **(files or {})}, **options
        )
