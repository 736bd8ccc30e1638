"""A short soak. scripts/soak runs the long one."""

import pytest

from lab.soak import soak


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("registry", "seed"),
    [("replicated", 1), pytest.param("kubernetes", 2, marks=pytest.mark.kubernetes)],
)
def test_the_job_finishes_with_no_rank_held_twice_and_no_process_left(tmp_path, registry, seed):
    assert soak(tmp_path, registry, faults=4, seed=seed).total() == 4
