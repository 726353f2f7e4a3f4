import os
import shutil
import subprocess
import sys
from pathlib import Path

import pqdb

PROGRAM = """
import sys, numpy as np
from pqdb.quantize.linear import centred
print(centred(np.full((1, 1), 1e9, np.float32), np.zeros(1), 1.0)[0, 0], "numba" in sys.modules)
"""


def test_the_cache_is_used_only_while_it_is_whole_and_current(tmp_path):
    shutil.copytree(Path(pqdb.__file__).parent, tmp_path / "pqdb")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}

    def run():
        output = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment)
        value, compiled = output.split()
        return float(value), compiled == b"True"

    assert run() == (1e7, True)
    assert run() == (1e7, False)
    (stored,) = (tmp_path / "cache").glob("pqdb/*/*")
    stored.write_bytes(stored.read_bytes()[:-100])
    assert run() == (1e7, True)
    constants = tmp_path / "pqdb/kernels/shapes.py"  # not the file that defines the kernel
    constants.write_text(constants.read_text().replace("CLIP = 1e7", "CLIP = 1.0e6"))
    assert run() == (1e6, True)
