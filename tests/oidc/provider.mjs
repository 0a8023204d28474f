// A real OpenID provider on loopback. Usage: node provider.mjs FOLDER_WITH_NODE_MODULES SETTINGS_AS_JSON
// It prints its issuer, and runs until its standard input closes. The settings are described in __init__.py.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { json, text } from "node:stream/consumers";

const load = (name) => import(createRequire(`${process.argv[2]}/`).resolve(name));
const { Provider, errors } = await load("oidc-provider");
const jose = await load("jose");

const EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const settings = { users: {}, clients: [], scopes: [], ttl: 600, rotate: true, ...JSON.parse(process.argv[3]) };
const { privateKey, publicKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const grants = []; // Every token response.

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const sign = (claims) =>
  new jose.SignJWT({ iss: issuer, jti: randomUUID(), exp: Math.floor(Date.now() / 1000) + settings.ttl, ...claims })
    .setProtectedHeader({ alg: "RS256", kid: "test", typ: "at+jwt" })
    .setIssuedAt()
    .sign(privateKey);

const provider = new Provider(issuer, {
  jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), kid: "test", alg: "RS256" }] },
  cookies: { keys: [randomUUID()], names: Object.fromEntries(["session", "interaction", "resume"].map((name) => [name, `${name}-${server.address().port}`])) },
  scopes: ["openid", "offline_access", ...settings.scopes],
  claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["name", "preferred_username"], groups: ["groups"] },
  conformIdTokenClaims: false,
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ ...settings.users[sub], sub }) }),
  extraTokenClaims: (_, token) => settings.users[token.accountId],
  issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token"),
  rotateRefreshToken: () => settings.rotate,
  expiresWithSession: () => false,
  ttl: { AccessToken: () => settings.ttl, ClientCredentials: () => settings.ttl, IdToken: () => settings.idTtl ?? 600, Grant: 3600, Interaction: 600, RefreshToken: 3600, Session: 3600 },
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    revocation: { enabled: true },
    resourceIndicators: {
      defaultResource: (_, client, oneOf) => oneOf ?? settings.clients.find((each) => each.client_id === client.clientId)?.resource,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: settings.scopes.join(" "), accessTokenFormat: "jwt" }),
    },
  },
});

provider.registerGrantType(
  EXCHANGE,
  async (ctx) => {
    const { subject_token, subject_token_type, audience, resource, scope } = ctx.oidc.params;
    if (!subject_token_type) throw new errors.InvalidRequest("subject_token_type is missing");
    const { payload } = await jose.jwtVerify(subject_token, publicKey).catch(() => {
      throw new errors.InvalidRequest("subject_token is not valid");
    });
    const client = ctx.oidc.client.clientId;
    const claims = { ...settings.users[payload.sub], sub: payload.sub, aud: audience ?? resource, scope, client_id: client, act: { sub: client } };
    ctx.body = { access_token: await sign(claims), issued_token_type: "urn:ietf:params:oauth:token-type:access_token", token_type: "Bearer", expires_in: settings.ttl };
  },
  ["subject_token", "subject_token_type", "requested_token_type", "audience", "resource", "scope"],
);
provider.on("grant.success", (ctx) =>
  grants.push({ grant_type: ctx.oidc.params.grant_type, client_id: ctx.oidc.client.clientId, user: ctx.oidc.account?.accountId, ...ctx.body }),
);
provider.on("server_error", (_, error) => console.error(error));

async function addClient({ resource, ...client }) {
  const secret = client.client_secret ? ["client_credentials", EXCHANGE] : [];
  const browser = client.redirect_uris ? ["authorization_code", "refresh_token"] : [];
  await provider.Client.adapter.upsert(client.client_id, {
    grant_types: [...secret, ...browser],
    response_types: client.redirect_uris ? ["code"] : [],
    token_endpoint_auth_method: client.client_secret ? "client_secret_basic" : "none",
    ...client,
  });
}
await Promise.all(settings.clients.map(addClient));

// Signing in takes a name and no password. Whatever a client asks for is then granted with no further page.
async function interact(request, response) {
  const { prompt, params, session, grantId } = await provider.interactionDetails(request, response);
  if (prompt.name === "consent") {
    const grant = grantId ? await provider.Grant.find(grantId) : new provider.Grant({ accountId: session.accountId, clientId: params.client_id });
    grant.addOIDCScope(prompt.details.missingOIDCScope?.join(" ") ?? "");
    grant.addOIDCClaims(prompt.details.missingOIDCClaims ?? []);
    for (const [resource, scopes] of Object.entries(prompt.details.missingResourceScopes ?? {})) grant.addResourceScope(resource, scopes.join(" "));
    return provider.interactionFinished(request, response, { consent: { grantId: await grant.save() } });
  }
  if (request.method === "POST") {
    const form = new URLSearchParams(await text(request));
    const result = form.has("cancel") ? { error: "access_denied" } : { login: { accountId: form.get("login") } };
    return provider.interactionFinished(request, response, result);
  }
  response.setHeader("content-type", "text/html");
  response.end('<title>Provider</title><form method="post"><input name="login"><button>Sign in</button><button name="cancel">Cancel</button></form>');
}

const controls = {
  "/test/grants": () => grants,
  "/test/sign": sign,
  "/test/settings": (changes) => void Object.assign(settings, changes),
  "/test/client": (client) => (settings.clients.unshift(client), addClient(client)),
};
const protocol = provider.callback();
server.on("request", async (request, response) => {
  try {
    if (request.url in controls) response.end(JSON.stringify((await controls[request.url](await json(request))) ?? null));
    else if (request.url.startsWith("/interaction/")) await interact(request, response);
    else protocol(request, response);
  } catch (error) {
    response.writeHead(500).end(String(error));
  }
});
console.log(issuer);
process.stdin.on("end", () => process.exit()).resume();
