import resource

import pytest

from ssel.compiled import compiled


def doubled(value):
    return 2 * value


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_written_anew(tmp_path, suffix):
    compiled()(doubled)(1)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(b"")
    for hits in (0, 1):
        assert (function := compiled()(doubled))(4) == 8
        assert function.stats.cache_hits.total() == hits


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    function, limits = compiled()(doubled), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16, limits[1]))
    try:
        answer = function(4)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert answer == 8 and not any(tmp_path.rglob("*.nbc"))
