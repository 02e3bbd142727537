import os

import pytest
from golden_models import has_card
from mock_hub import Hub
from pictures import quick_tower
from pulling import MODEL
from serving import Server, quick_model
from support import CARD, WINE


def pytest_runtest_setup(item):
    for mark in item.iter_markers("linux" if WINE else "windows"):
        pytest.skip(f"only for {mark.name.title()}" + "".join(f": {why}" for why in mark.args))


def usable(request):
    if request.param == CARD and not has_card():
        pytest.skip(f"no {CARD} device")
    return request.param


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test reads or disturbs what the user's own runs have cached."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["cpu", "emu", CARD])
def device(request):
    return usable(request)


@pytest.fixture(scope="session")
def quick(tmp_path_factory):
    return quick_model(tmp_path_factory.mktemp("model") / "quick.gguf")


@pytest.fixture(scope="session")
def seeing(tmp_path_factory):
    """The options that give the quick model a vision tower."""
    return ("--mmproj", quick_tower(tmp_path_factory.mktemp("tower") / "mmproj.gguf"))


@pytest.fixture(scope="module")
def server(quick, tmp_path_factory):
    options = ["--max-context", 8192, "--parallel", 2, "--prefill", 32, "--cache-disk-mib", 0]
    with Server(quick, tmp_path_factory.mktemp("server"), *options) as running:
        yield running


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        server.upload("acme/m", {"README.md": b"hello", "m-Q8_0.gguf": MODEL})
        yield server
