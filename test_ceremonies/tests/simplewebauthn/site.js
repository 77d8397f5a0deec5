// Calls one function of stock SimpleWebAuthn: `node site.js FUNCTION`, with JSON in and out.
import { json } from "node:stream/consumers";
import * as server from "@simplewebauthn/server";

const options = await json(process.stdin);
if (options.credential) options.credential.publicKey = Uint8Array.from(options.credential.publicKey);
const result = await server[process.argv[2]](options);
console.log(JSON.stringify(result, (_, value) => (value instanceof Uint8Array ? [...value] : value)));
