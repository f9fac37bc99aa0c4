// A client on the TypeScript SDK 1.x.

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { answerElicitation, CAPABILITIES, ENDPOINT, runSteps } from "./steps.js";

const client = new Client({ name: "interop", version: "1" }, { capabilities: CAPABILITIES });
client.setRequestHandler(ElicitRequestSchema, answerElicitation);

await runSteps(client, new StreamableHTTPClientTransport(ENDPOINT), (params, options) =>
  client.callTool(params, undefined, options),
);
