"""The tools that both generations of the server offer, and the socket they serve on."""

import asyncio
import itertools
import socket
from collections.abc import Awaitable, Callable

import uvicorn
from pydantic import BaseModel
from starlette.applications import Starlette

QUESTION = "Who is there?"
STAGES = 3


class Visitor(BaseModel):
    name: str


class Tools:
    """`advance` and `ending` refer to the latest `work`, as the tests run one at a time."""

    _permits: asyncio.Semaphore
    _ending: asyncio.Future[str]

    def __init__(self) -> None:
        self._runs = itertools.count(1)

    async def count(self) -> str:
        """Tells how often it has run."""
        return str(next(self._runs))

    async def work(self, report: Callable[[float], Awaitable[None]]) -> str:
        """Reports each stage as progress, and stays there until `advance` is called."""
        self._permits = permits = asyncio.Semaphore(0)
        self._ending = ending = asyncio.get_running_loop().create_future()
        try:
            for stage in range(1, STAGES + 1):
                await report(stage)
                await permits.acquire()
        except asyncio.CancelledError:
            ending.set_result("cancelled")
            raise
        ending.set_result("finished")
        return "finished"

    async def advance(self) -> str:
        """Lets `work` leave its stage."""
        self._permits.release()
        return "advanced"

    async def ending(self) -> str:
        """Waits for `work` to end, and tells how it did."""
        return await asyncio.shield(self._ending)


def greeting(visitor: Visitor) -> str:
    return f"Hello, {visitor.name}"


def serve(app: Starlette) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"Server listening on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app)).run([listener])
