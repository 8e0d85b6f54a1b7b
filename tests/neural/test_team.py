import os
import subprocess
import sys

import numpy as np
import pytest

from tests.neural import under_torchrun


def test_two_processes_share_the_records_match_one_and_add_the_noise_once(tmp_path, pytestconfig):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=2", "-m", under_torchrun.__name__, tmp_path]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=pytestconfig.rootpath, env=environment, check=True, timeout=300)
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in range(2))
    alone = under_torchrun.lead(under_torchrun.Worker())

    for key in ("update1", "losses1", "update2", "losses2"):
        np.testing.assert_allclose(first[key], alone[key], atol=1e-5)
    assert first["update3"].std() == pytest.approx(1, rel=0.03)
    assert first["read"] + second["read"] == under_torchrun.Counted.read
    assert second["read"] > 0.4 * under_torchrun.Counted.read
