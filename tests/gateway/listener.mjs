// Calls `talk`, and prints its log message, its question, its progress, whether it got the answer, and what it linked to.
import { createRequire } from "node:module";

const [url, token, flavour, script] = process.argv.slice(2);
const require = createRequire(`${process.cwd()}/`);
const old = flavour === "sdk";
const load = (path) => require(old ? `@modelcontextprotocol/sdk/${path}.js` : "@modelcontextprotocol/client");
const { Client } = load("client/index");
const { StreamableHTTPClientTransport } = load("client/streamableHttp");
const client = new Client(
  { name: "test", version: "1" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: "auto" } },
);
client.setRequestHandler(old ? load("types").ElicitRequestSchema : "elicitation/create", async ({ params }) => {
  console.log(params.message);
  return { action: "accept", content: { name: "Sam" } };
});
client.fallbackNotificationHandler = async ({ params }) => params?.data && console.log(params.data);
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

const call = { name: "talk", arguments: JSON.parse(script), _meta: { "io.modelcontextprotocol/logLevel": "info" } };
const reports = new Set();
const options = { onprogress: ({ progress, message }) => message || reports.add(progress) }; // The client adds its own.
const { content } = await (old ? client.callTool(call, undefined, options) : client.callTool(call, options));
console.log([...reports].join(), content[0].text.includes("Sam"));
console.log((await client.readResource({ uri: content[1].uri })).contents[0].text);
await client.close();
