// Lists, calls, and gets through a confirmation and an approval. Prints a line for each step, and each list it is told of.
import { createRequire } from "node:module";

const [url, token, flavour] = process.argv.slice(2);
const require = createRequire(`${process.cwd()}/`);
const say = (step, value) => console.log(JSON.stringify([step, value]));
const old = flavour === "sdk";
const { Client } = require(old ? "@modelcontextprotocol/sdk/client/index.js" : "@modelcontextprotocol/client");
const { StreamableHTTPClientTransport } = require(
  old ? "@modelcontextprotocol/sdk/client/streamableHttp.js" : "@modelcontextprotocol/client",
);
const changed = Promise.withResolvers();
const onChanged = (_, tools) => tools?.some((tool) => tool.name === "fresh") && changed.resolve();
const client = new Client(
  { name: "test", version: "1" },
  {
    capabilities: { elicitation: { form: {} } },
    listChanged: { tools: { onChanged, debounceMs: 0 } },
    versionNegotiation: { mode: "auto" },
  },
);
const elicitation = old ? require("@modelcontextprotocol/sdk/types.js").ElicitRequestSchema : "elicitation/create";
client.setRequestHandler(elicitation, async () => ({ action: "accept", content: {} }));
const transport = new StreamableHTTPClientTransport(new URL(url), {
  requestInit: { headers: { Authorization: `Bearer ${token}` } },
});
await client.connect(transport);
const call = (name) => client.callTool({ name, arguments: { n: 1 } });
const about = (result) => result._meta["toolcrib.dev/result"];

say("version", transport.protocolVersion);
say("tools", (await client.listTools()).tools.map((tool) => tool.name));
say("echo", (await call("echo")).structuredContent);
say("confirmed", (await call("ask")).structuredContent);
say("pending", about(await call("pay")).approval);
await changed.promise;
say("approved", (await call("pay")).structuredContent);
await client.close();
