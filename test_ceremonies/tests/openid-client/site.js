// A site on openid-client. Its one visitor's state is in variables.
import { createServer } from "node:http";
import * as client from "openid-client";

const { PORT, ISSUER, CLIENT_ID, CLIENT_SECRET, HOME_PAGE } = process.env;
const metadata = { client_secret: CLIENT_SECRET, id_token_signed_response_alg: "ML-DSA-44" };
// Without the second, it would trust the connection and verify no signature.
const execute = [client.allowInsecureRequests, client.enableNonRepudiationChecks];
const config = await client.discovery(new URL(ISSUER), CLIENT_ID, metadata, undefined, { execute });
let checks, tokens;

const routes = {
  "/": () => "home",
  async "/login"(url) {
    const [pkceCodeVerifier, state, nonce] = [client.randomPKCECodeVerifier(), client.randomState(), client.randomNonce()];
    checks = { pkceCodeVerifier, expectedState: state, expectedNonce: nonce, maxAge: 600 };
    const pkce = { code_challenge: await client.calculatePKCECodeChallenge(pkceCodeVerifier), code_challenge_method: "S256" };
    const usual = { redirect_uri: `${HOME_PAGE}callback`, scope: "openid profile", max_age: "600", state, nonce };
    return client.buildAuthorizationUrl(config, { ...usual, ...pkce, ...Object.fromEntries(url.searchParams) });
  },
  async "/callback"(url) {
    const first = await client.authorizationCodeGrant(config, url, checks);
    tokens = await client.refreshTokenGrant(config, first.refresh_token);
    const claims = tokens.claims();
    return { claims, info: await client.fetchUserInfo(config, tokens.access_token, claims.sub) };
  },
  "/logout": () => client.buildEndSessionUrl(config, { id_token_hint: tokens.id_token, post_logout_redirect_uri: HOME_PAGE }),
};

createServer(async (request, response) => {
  const url = new URL(request.url, HOME_PAGE);
  const answer = await Promise.try(() => routes[url.pathname]?.(url)).catch(String);
  if (answer instanceof URL) response.writeHead(302, { location: answer.href }).end();
  else response.writeHead(200, { "content-type": "text/plain" }).end(JSON.stringify(answer));
}).listen(PORT, "127.0.0.1", () => console.log("ready"));
