import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))


@pytest.fixture
def driver(monkeypatch):
    import triton

    from tests.triton.stand_in import Driver

    # It stays afterwards, since Triton asks it to unload a kernel whenever one is collected.
    triton.compiler.compiler.max_shared_mem.cache_clear()
    return Driver().install()
