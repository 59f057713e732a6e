import pytest


@pytest.fixture(autouse=True)
def private_caches(monkeypatch, tmp_path):
    """What the frameworks compile stays out of the user's home, and out of the next test."""
    for variable in ("TRITON_HOME", "CUPY_CACHE_DIR", "PYTORCH_KERNEL_CACHE_PATH"):
        monkeypatch.setenv(variable, str(tmp_path))
