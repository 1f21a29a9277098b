import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from fastreg.cli import _delimited
from fastreg.cli._app import app


class Command:
    """Runs the command in this process, in an empty folder."""

    def __call__(self, *args):
        return CliRunner().invoke(app, [str(arg) for arg in args], catch_exceptions=False)

    def ok(self, *args):
        result = self(*args)
        assert result.exit_code == 0, result.stderr
        return result

    def error(self, *args):
        """Return the one message of a run that must be refused."""
        result = self(*args)
        assert result.exit_code == 2
        assert result.stdout == ""
        (message,) = [line for line in result.stderr.splitlines() if line.startswith("error:")]
        return message

    def fit(self, content, *args):
        """Fit `y` in a table given as text, bytes or a path; return the JSON and the notices."""
        result = self.ok("fit", self.file(content), "--target", "y", "--json", *args)
        return json.loads(result.stdout) | {"notices": result.stderr}

    def refusal(self, content, *args):
        return self.error("fit", self.file(content), "--target", "y", *args)

    def file(self, content, name="data.csv"):
        if isinstance(content, Path):
            return content
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Path(name)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command()


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of a few kilobytes take the path of a large one."""
    monkeypatch.setattr(_delimited, "TOP_BYTES", 600)
    monkeypatch.setattr(_delimited, "BLOCK_BYTES", 900)


@pytest.fixture
def lstsq():
    """LAPACK's intercept and slopes."""

    def solve(X, y):
        return np.linalg.lstsq(np.c_[np.ones(len(y)), np.asarray(X, float)], np.asarray(y))[0]

    return solve
