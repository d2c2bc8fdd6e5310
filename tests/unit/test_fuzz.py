import pytest

from fuzzing import TARGETS, fuzz


@pytest.mark.parametrize("target", TARGETS)
def test_mutated_input_is_read_or_refused_by_name(target):
    for seed in range(100 if target == "videos" else 1000):
        fuzz(target, seed)
