"""Small versions of the hard workloads in bench/, on their first pass."""

import numpy as np
import pytest

from bench import workloads


@pytest.mark.parametrize("name", workloads.MADE)
def test_the_target_holds_without_brute_force(name):
    work = workloads.MADE[name](np.random.default_rng(0), 20_000)
    truth = work.truth()
    with work.loaded() as collection:
        found = {
            target: workloads.recalls(work.search(collection, recall=target), truth).mean()
            for target in (None, 0.8, 0.99)
        }
    assert found[None] >= 0.94 and found[0.8] >= 0.79 and found[0.99] >= 0.98, found
    assert found[0.8] < found[0.99] or name == "late_product_line"  # whose hits are all measured exactly
