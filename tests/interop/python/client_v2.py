"""A client on the Python SDK 2.x."""

import asyncio

from mcp import Client, MCPError

from steps import REVISION, URL, Connection, answer_elicitation, run_steps


async def main() -> None:
    mode = "auto" if REVISION >= "2026-07-28" else "legacy"
    async with Client(URL, mode=mode, elicitation_callback=answer_elicitation) as client:
        await run_steps(
            Connection(client.protocol_version, client.list_tools, client.call_tool, MCPError)
        )


asyncio.run(main())
