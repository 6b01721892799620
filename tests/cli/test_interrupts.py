import signal
import subprocess
import sys

import pytest

# The main thread waits inside a library, as it does while JAX compiles, and so runs no handler.
BUSY_WRITER = """
import hashlib, pathlib, signal, sys
from bmmjax.cli import end_promptly
from bmmjax._runtime.atomic_files import replacing

signal.signal(signal.SIGINT, signal.default_int_handler)
end_promptly()
with replacing(pathlib.Path(sys.argv[1])) as temporary:
    temporary.write_text("half")
    print("writing", flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="signals cannot be sent there")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_busy_process_and_leaves_the_old_file(tmp_path, number):
    (path := tmp_path / "out.csv").write_text("old")
    arguments = [sys.executable, "-c", BUSY_WRITER, path]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"writing\n"
            process.send_signal(number)
            assert (process.wait(60), process.stderr.read()) == (128 + number, b"")
        finally:
            process.kill()
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
