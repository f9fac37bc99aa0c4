"""Runs every test once for each SDK and revision, against that SDK's own server."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from programs import LEGACY, MODERN, Outcome, Sdk, listening, proxy

SDKS = [
    Sdk("ts1", LEGACY),
    Sdk("ts2", LEGACY),
    Sdk("ts2", MODERN),
    Sdk("py1", LEGACY),
    Sdk("py2", LEGACY),
    Sdk("py2", MODERN),
]


@pytest.fixture(scope="session", params=SDKS, ids=str)
def sdk(request: pytest.FixtureRequest) -> Sdk:
    chosen: Sdk = request.param
    return chosen


@pytest.fixture(scope="session")
def server(sdk: Sdk, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with listening(sdk.command("server"), tmp_path_factory.mktemp(str(sdk)) / "log") as origin:
        yield origin


@pytest.fixture
def run(sdk: Sdk, server: str, tmp_path: Path) -> Callable[..., list[Outcome]]:
    """Runs a client's steps through a new proxy, which has the default limits or `config`."""

    def through_proxy(*steps: str, config: str | None = None) -> list[Outcome]:
        options: list[str | Path] = []
        if config is not None:
            file = tmp_path / "limits.toml"
            file.write_text(config)
            options = ["--config", file]
        with proxy(server, tmp_path / "proxy.log", *options) as origin:
            return sdk.run_client(origin, *steps)

    return through_proxy
