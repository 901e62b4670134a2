"""A node that has only Ray gets the rest from the driver."""

import subprocess
import sys

from orchestrator.execution.ray.shipping import pack_code


def test_the_packed_code_reads_a_text_file_with_no_installed_package(tmp_path):
    (tmp_path / "code.zip").write_bytes(pack_code()[1])
    code = "import sys; sys.path.insert(0, 'code.zip'); from orchestrator.text import decode; print(decode(b'ok', ''))"
    done = subprocess.run([sys.executable, "-I", "-S", "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("ok\n", "")
