import os
import signal
import subprocess
import sys

import pytest

from sago_ros.errors import OutputError
from sago_ros.utils.files import write_atomically

INTERRUPTED_WRITER = """
import os, sys
from sago_ros.utils.files import write_atomically
with write_atomically(sys.argv[1], overwrite=True) as file:
    file.write(b"new")
    os.kill(os.getpid(), int(sys.argv[2]))
"""


def test_file_created_during_a_write_is_not_replaced(tmp_path):
    path = tmp_path / "output"
    with pytest.raises(OutputError, match="already exists"), write_atomically(path, False):
        path.write_text("concurrent")
    assert path.read_text() == "concurrent"
    assert os.listdir(tmp_path) == ["output"]


def test_write_succeeds_without_o_tmpfile(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE")
    with write_atomically(tmp_path / "output", False) as file:
        file.write(b"new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_signal_during_a_write_leaves_only_the_old_file(tmp_path, signal_number):
    output_path = tmp_path / "output"
    output_path.write_text("old")
    command = [sys.executable, "-c", INTERRUPTED_WRITER, output_path, str(int(signal_number))]
    assert subprocess.run(command).returncode == -signal_number
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
