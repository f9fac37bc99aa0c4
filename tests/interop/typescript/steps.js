// What a client can be told to do. Usage: client_vN.js URL REVISION STEP...

const [url, revision, ...steps] = process.argv.slice(2);

export const ENDPOINT = new URL(url);
export const REVISION = revision;
export const CAPABILITIES = { elicitation: { form: {} } };

export const answerElicitation = () => ({ action: "accept", content: { name: "Ada" } });

const emit = (outcome) => console.log(JSON.stringify(outcome));

// Prints the revision, then a line for each step. Any other step names a tool to call.
export async function runSteps(client, transport, callTool) {
  async function call(name, options) {
    const { content, isError = false } = await callTool({ name, arguments: {} }, options);
    return { text: content[0].text, is_error: isError };
  }

  const specialSteps = {
    async list() {
      const { tools } = await client.listTools();
      return { tools: tools.map(({ name }) => name).sort() };
    },
    async progress() {
      const stages = [];
      const advances = [];
      const onprogress = ({ progress }) => {
        stages.push(progress);
        advances.push(call("advance"));
      };
      const outcome = await call("work", { onprogress });
      await Promise.all(advances);
      return { ...outcome, stages };
    },
    async cancel() {
      const controller = new AbortController();
      const { signal } = controller;
      await call("work", { signal, onprogress: () => controller.abort() }).catch((error) => {
        if (!signal.aborted) throw error;
      });
      return call("ending");
    },
  };

  await client.connect(transport);
  emit({ revision: transport.protocolVersion });
  for (const step of steps) {
    try {
      emit(await (specialSteps[step]?.() ?? call(step)));
    } catch (error) {
      const { code, message, data = null } = error;
      emit({ error: error.constructor.name, code, message, data });
    }
  }
  await transport.terminateSession();
  await client.close();
}
