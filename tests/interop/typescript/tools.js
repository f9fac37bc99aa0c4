// The tools that both generations of the server offer.

const STAGES = 3;

export const QUESTION = {
  message: "Who is there?",
  requestedSchema: { type: "object", properties: { name: { type: "string" } }, required: ["name"] },
};

const say = (text) => ({ content: [{ type: "text", text }] });

export const greeting = ({ name }) => say(`Hello, ${name}`);

let runs = 0;
// These belong to the latest `work`, as the tests run one at a time.
let advance;
let ending;

// Reports each stage as progress, and stays there until `advance` is called.
async function work({ progressToken, notify, signal }) {
  const cancelled = new Promise((resolve) => signal.addEventListener("abort", resolve));
  for (let progress = 1; progress <= STAGES; progress++) {
    const advanced = new Promise((resolve) => {
      advance = resolve;
    });
    await notify({ method: "notifications/progress", params: { progressToken, progress } });
    await Promise.race([advanced, cancelled]);
    if (signal.aborted) return say("cancelled");
  }
  return say("finished");
}

// `greet` elicits, and `requestOf` finds what `work` needs in the SDK's context.
export function withTools(server, { greet, requestOf }) {
  server.registerTool("count", {}, () => say(String(++runs)));
  server.registerTool("greet", {}, greet);
  server.registerTool("work", {}, (context) => {
    ending = work(requestOf(context));
    return ending;
  });
  server.registerTool("advance", {}, () => {
    advance();
    return say("advanced");
  });
  server.registerTool("ending", {}, () => ending);
  return server;
}
