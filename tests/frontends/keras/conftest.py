import pytest


@pytest.fixture(scope="session")
def keras():
    return pytest.importorskip("keras")


@pytest.fixture(scope="session")
def keras2():
    return pytest.importorskip("tf_keras")


@pytest.fixture(params=["keras", "keras2"])
def either(request):
    """Keras 3, and then Keras 2."""
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
