"""The thread pool of the kernels."""

import pytest

from sago_ros.utils.threads import run_in_parallel


@pytest.mark.parametrize("chunk_count", [1, 2, 9])
def test_each_chunk_runs_once_and_errors_propagate(chunk_count):
    completed = []
    run_in_parallel(lambda chunk_index, _: completed.append(chunk_index), chunk_count)
    assert sorted(completed) == list(range(chunk_count))
    with pytest.raises(ZeroDivisionError):
        run_in_parallel(lambda chunk_index, count: 1 / (count - 1 - chunk_index), chunk_count)
