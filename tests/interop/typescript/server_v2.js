// A server on the TypeScript SDK 2.x, which speaks whichever revision its client does.

import { NodeStreamableHTTPServerTransport, toNodeHandler } from "@modelcontextprotocol/node";
import {
  acceptedContent,
  createMcpHandler,
  inputRequired,
  McpServer,
} from "@modelcontextprotocol/server";
import { serve, sessionHandler } from "./serve.js";
import { greeting, QUESTION, withTools } from "./tools.js";

function newServer() {
  return withTools(new McpServer({ name: "interop", version: "2" }), {
    greet: ({ mcpReq }) => {
      const visitor = acceptedContent(mcpReq.inputResponses, "visitor");
      if (visitor) return greeting(visitor);
      return inputRequired({ inputRequests: { visitor: inputRequired.elicit(QUESTION) } });
    },
    requestOf: ({ mcpReq: { _meta, notify, signal } }) => ({
      progressToken: _meta.progressToken,
      notify,
      signal,
    }),
  });
}

const stateless = toNodeHandler(createMcpHandler(newServer, { legacy: "reject" }));
const stateful = sessionHandler(NodeStreamableHTTPServerTransport, newServer);

serve((request, response) => {
  const handler = request.headers["mcp-protocol-version"] >= "2026-07-28" ? stateless : stateful;
  return handler(request, response);
});
