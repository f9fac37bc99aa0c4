"""A client on the Python SDK 1.x."""

import asyncio

from httpx import HTTPStatusError
from mcp import ClientSession, McpError
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CancelledNotification, CancelledNotificationParams, ClientNotification

from steps import URL, Connection, answer_elicitation, emit, run_steps


async def main() -> None:
    async with (
        streamable_http_client(URL) as (reader, writer, _),
        ClientSession(reader, writer, elicitation_callback=answer_elicitation) as client,
    ):

        async def cancel_last_request() -> None:
            # The SDK has no public way to learn a request's id.
            params = CancelledNotificationParams(requestId=client._request_id - 1)
            await client.send_notification(ClientNotification(CancelledNotification(params=params)))

        revision = str((await client.initialize()).protocolVersion)
        await run_steps(
            Connection(revision, client.list_tools, client.call_tool, McpError, cancel_last_request)
        )


try:
    asyncio.run(main())
except* HTTPStatusError as group:
    # An HTTP error never reaches the caller of `call_tool`: it ends the transport's task group.
    for error in group.exceptions:
        if not isinstance(error, HTTPStatusError):
            raise
        response = error.response
        emit({"died_of": response.status_code, "retry_after": response.headers.get("retry-after")})
