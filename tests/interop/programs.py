"""Runs the servers, the proxy and the clients."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Outcome = dict[str, Any]
Command = list[str | Path]

LEGACY = "2025-11-25"
MODERN = "2026-07-28"
# Only a failing test waits this long. It is under a minute, so that no quota recovers meanwhile.
DEADLINE_SECONDS = 30

HERE = Path(__file__).parent
# A developer's own settings must not redirect the traffic, change the limits or hide the log.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not re.fullmatch(r"MCP_RATE_LIMIT_.*|RUST_LOG|(HTTPS?|ALL)_PROXY", name.upper())
}


@dataclass(frozen=True)
class Sdk:
    """An official SDK, speaking one revision of MCP."""

    name: Literal["ts1", "ts2", "py1", "py2"]
    revision: str

    def __str__(self) -> str:
        return f"{self.name}-{self.revision}"

    def command(self, role: Literal["client", "server"]) -> Command:
        program = f"{role}_v{self.name[-1]}"
        if self.name.startswith("ts"):
            return ["node", HERE / "typescript" / f"{program}.js"]
        python = Path(os.environ["INTEROP_VENVS"], self.name, "bin", "python")
        return [python, HERE / "python" / f"{program}.py"]

    def run_client(self, origin: str, *steps: str) -> list[Outcome]:
        """Takes the steps over one connection, and returns what the client saw of each."""
        output = subprocess.check_output(
            [*self.command("client"), f"{origin}/mcp", self.revision, *steps],
            env=ENVIRONMENT,
            timeout=DEADLINE_SECONDS,
        )
        connection, *outcomes = map(json.loads, output.splitlines())
        if connection != {"revision": self.revision}:
            raise RuntimeError(f"{self} negotiated {connection}")
        return outcomes


@contextmanager
def listening(command: Command, log: Path) -> Iterator[str]:
    """Runs a program that logs `listening on ADDRESS`, and yields its origin."""
    with log.open("w") as sink:
        process = subprocess.Popen(command, stdout=sink, stderr=sink, env=ENVIRONMENT)
    try:
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not (found := re.search(r"listening on (\S+)\n", log.read_text())):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command} did not start")
            time.sleep(0.01)
        yield f"http://{found[1]}"
    finally:
        process.kill()
        process.wait()
        print(log.read_text())


def proxy(upstream: str, log: Path, *options: str | Path) -> AbstractContextManager[str]:
    binary = os.environ["INTEROP_PROXY"]
    return listening([binary, "--listen", "127.0.0.1:0", "--upstream", upstream, *options], log)
