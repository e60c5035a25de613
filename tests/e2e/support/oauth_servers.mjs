// Two OAuth 2 servers on loopback, whose protocol code is other people's: oidc-provider, and
// @jmondi/oauth2-server for token exchange, which the first lacks. Here are only their settings
// and storage. Each request for a token is printed as a line of JSON.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

import { AuthorizationServer, OAuthException, OAuthRequest } from "@jmondi/oauth2-server";
import { handleVanillaError } from "@jmondi/oauth2-server/vanilla";
import Provider from "oidc-provider";

const { SECRET, BRIEF_SECONDS } = process.env;
const SCOPES = ["orders", "refunds"];
const DEVICE = "urn:ietf:params:oauth:grant-type:device_code";
const EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";

const note = (grant, error = null) => console.log(JSON.stringify({ grant, error }));

async function listen() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  return [server, `http://127.0.0.1:${server.address().port}`];
}

const machine = (client_id, token_endpoint_auth_method) => ({
  client_id,
  client_secret: SECRET,
  token_endpoint_auth_method,
  grant_types: ["client_credentials"],
  response_types: [],
});
const person = (client_id) => ({
  client_id,
  application_type: "native",
  token_endpoint_auth_method: "none",
  grant_types: ["authorization_code", "refresh_token", DEVICE],
  redirect_uris: ["http://127.0.0.1/callback"],
});
// Native, so that it may be at any port of loopback.
const gate = (client_id, authentication) => ({
  client_id,
  application_type: "native",
  redirect_uris: ["http://127.0.0.1/login"],
  ...authentication,
});

const [first, issuer] = await listen();
const provider = new Provider(issuer, {
  clients: [
    machine("basic", "client_secret_basic"),
    machine("body", "client_secret_post"),
    person("public"),
    person("brief"),
    gate("console", { client_secret: SECRET, token_endpoint_auth_method: "client_secret_basic" }),
    gate("public-console", { token_endpoint_auth_method: "none" }),
  ],
  claims: { openid: ["sub"], email: ["email", "email_verified"] },
  // Whoever logs in has their login as their address.
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: sub, email_verified: !sub.startsWith("unverified") }),
  }),
  scopes: ["openid", "offline_access", ...SCOPES],
  features: {
    clientCredentials: { enabled: true },
    deviceFlow: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    revocation: { enabled: true },
  },
  pkce: { required: () => true },
  issueRefreshToken: () => true,
  // A refresh token that is used twice then revokes its whole grant.
  rotateRefreshToken: true,
  ttl: { AccessToken: (_, __, { clientId }) => (clientId === "brief" ? +BRIEF_SECONDS : 3600) },
});
provider.on("grant.success", ({ oidc }) => note(oidc.params.grant_type));
provider.on("grant.error", ({ oidc }, { error }) => note(oidc.params?.grant_type, error));
first.on("request", provider.callback());

const tokens = new Map();
const exchanger = new AuthorizationServer(
  {
    getByIdentifier: async (id) => ({ id, secret: SECRET, scopes: [], redirectUris: [] }),
    isClientValid: async (_, client, secret) => secret === client.secret,
  },
  {
    issueToken: async (client, scopes, user) => ({ accessToken: randomUUID(), client, scopes, user }),
    persist: async (token) => tokens.set(token.accessToken, token),
    getByAccessToken: async (id) => tokens.get(id),
  },
  {
    getAllByIdentifiers: async (names) =>
      names.filter((name) => SCOPES.includes(name)).map((name) => ({ name })),
    finalize: async (scopes) => scopes,
  },
  randomUUID(),
);
exchanger.enableGrantType({
  grant: EXCHANGE,
  // It takes the first server's tokens.
  async processTokenExchange({ subjectToken, subjectTokenType }) {
    const subject = await provider.ClientCredentials.find(subjectToken);
    if (!subject || subjectTokenType !== "urn:ietf:params:oauth:token-type:access_token") {
      throw OAuthException.badRequest("the subject token is not valid");
    }
    return { id: subject.clientId };
  },
});

const [second, exchange] = await listen();
second.on("request", async (incoming, reply) => {
  const body = Object.fromEntries(new URLSearchParams(await text(incoming)));
  const request = new OAuthRequest({ headers: incoming.headers, body });
  const verb = incoming.url === "/token" ? "respondToAccessTokenRequest" : "introspect";
  const answer = await (async () => exchanger[verb](request))().catch(handleVanillaError);
  if (incoming.url === "/token") note(body.grant_type, answer.body.error);
  reply.writeHead(answer.status, { "content-type": "application/json" });
  reply.end(JSON.stringify(answer.body));
});

console.log(`listening on ${issuer} and ${exchange}.`);
