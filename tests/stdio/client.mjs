// Makes the calls that standard input lists, with the official client, and prints all that it saw.
import { createRequire } from "node:module";
import { json } from "node:stream/consumers";

const require = createRequire(`${process.cwd()}/`);
const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

async function record({ url, token, command, env, calls }) {
  const messages = [];
  const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: { form: {} } } });
  client.setRequestHandler("elicitation/create", async ({ params }) => {
    messages.push(["question", params.message, params.requestedSchema]);
    return { action: "accept", content: { name: "Ada" } };
  });
  client.setNotificationHandler("notifications/message", ({ params }) => messages.push(["log", params.data]));
  await client.connect(
    url
      ? new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${token}` } } })
      : new StdioClientTransport({ command: command[0], args: command.slice(1), env, stderr: "ignore" }),
  );
  const { tools } = await client.listTools();
  const results = [];
  for (const [name, values] of calls) {
    const onprogress = ({ progress, total }) => messages.push(["progress", progress, total]);
    results.push(await client.callTool({ name, arguments: values }, { onprogress }));
  }
  await client.close();
  return { tools, results, messages };
}

console.log(JSON.stringify(await Promise.all((await json(process.stdin)).map(record))));
