// A server on the TypeScript SDK 1.x.

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { serve, sessionHandler } from "./serve.js";
import { greeting, QUESTION, withTools } from "./tools.js";

function newServer() {
  const server = new McpServer({ name: "interop", version: "1" });
  return withTools(server, {
    greet: async ({ requestId }) => {
      const answer = await server.server.elicitInput(QUESTION, { relatedRequestId: requestId });
      return greeting(answer.content);
    },
    requestOf: ({ _meta, sendNotification, signal }) => ({
      progressToken: _meta.progressToken,
      notify: sendNotification,
      signal,
    }),
  });
}

serve(sessionHandler(StreamableHTTPServerTransport, newServer));
