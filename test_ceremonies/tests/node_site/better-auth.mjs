// A Better Auth site that moves to pqsk. Its stock plugin makes the tables, and still answers under /stock.
import { createServer } from "node:http";
import { DatabaseSync } from "node:sqlite";

import { passkey as stockPasskey } from "@better-auth/passkey";
import { betterAuth } from "better-auth";
import { getMigrations } from "better-auth/db/migration";
import { toNodeHandler } from "better-auth/node";
import { buildSync } from "esbuild";
import { passkey } from "pqsk/better-auth";

const shared = {
  baseURL: `http://localhost:${process.env.PORT}`,
  secret: "a secret that only these tests know, 0f9c2e71",
  database: new DatabaseSync(process.env.DATABASE),
  emailAndPassword: { enabled: true },
  telemetry: { enabled: false },
};
const before = { ...shared, basePath: "/stock", plugins: [stockPasskey()] };
await (await getMigrations(before)).runMigrations();
const [stock, ours] = [before, { ...shared, plugins: [passkey()] }].map((options) => toNodeHandler(betterAuth(options)));

const contents = `import { createAuthClient } from "better-auth/client";
  import { passkeyClient } from "pqsk/better-auth/client";
  window.auth = createAuthClient({ plugins: [passkeyClient()] });`;
const [script] = buildSync({ stdin: { contents, resolveDir: import.meta.dirname }, bundle: true, write: false }).outputFiles;

createServer((req, res) => {
  if (req.url.startsWith("/stock")) return stock(req, res);
  if (req.url.startsWith("/api")) return ours(req, res);
  res.end(req.url === "/auth.js" ? script.text : '<!doctype html><meta charset="utf-8"><script src="/auth.js"></script><h1>Site</h1>');
}).listen(process.env.PORT, "127.0.0.1");
