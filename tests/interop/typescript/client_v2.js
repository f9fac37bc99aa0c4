// A client on the TypeScript SDK 2.x.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { answerElicitation, CAPABILITIES, ENDPOINT, REVISION, runSteps } from "./steps.js";

const mode = REVISION >= "2026-07-28" ? "auto" : "legacy";
const client = new Client(
  { name: "interop", version: "2" },
  { capabilities: CAPABILITIES, versionNegotiation: { mode } },
);
client.setRequestHandler("elicitation/create", answerElicitation);

await runSteps(client, new StreamableHTTPClientTransport(ENDPOINT), client.callTool.bind(client));
