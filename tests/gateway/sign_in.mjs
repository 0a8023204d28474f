// A desktop client that knows only the gateway's address. It prints where to sign in, and then its call's result.
import { once } from "node:events";
import { createServer } from "node:http";
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const server = createServer((_, response) => response.end("Signed in.")).listen(0, "127.0.0.1");
await once(server, "listening");
const redirectUrl = `http://127.0.0.1:${server.address().port}/`;
const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
  redirectToAuthorization: (url) => console.log(url.href),
};
for (const name of ["clientInformation", "tokens", "codeVerifier", "discoveryState"]) {
  authProvider[name] = () => kept[name];
  authProvider[`save${name[0].toUpperCase()}${name.slice(1)}`] = (value) => void (kept[name] = value);
}
const transport = () => new StreamableHTTPClientTransport(new URL(process.argv[2]), { authProvider });
const [first, redirected] = [transport(), once(server, "request")];
await new Client({ name: "desktop", version: "1" }).connect(first).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});
await first.finishAuth(new URL((await redirected)[0].url, redirectUrl).searchParams);

const client = new Client({ name: "desktop", version: "1" });
await client.connect(transport());
const { structuredContent } = await client.callTool({ name: "who", arguments: {} });
console.log(JSON.stringify([structuredContent, kept.clientInformation.client_id, kept.tokens.access_token]));
process.exit();
