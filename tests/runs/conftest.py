import json
import sys

import pytest

from se_runs.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command with --json in an empty folder. Returns its status, its object and its standard error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def command(line):
        status = main([*line.split(), "--json"])
        out, err = capsys.readouterr()
        return status, json.loads(out), err

    return command
