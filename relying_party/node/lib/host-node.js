/** What the core needs of Node. `host-workerd.js` has the same exports. */

import * as crypto from "node:crypto";
import { join } from "node:path";

// @ts-ignore: build.js makes it.
import wasm from "../build/core.wasm.cjs";

export const compile = () => new WebAssembly.Module(Buffer.from(wasm, "base64"));

/** The file of `pqsk/browser`, for a site that is not bundled to serve beside its `api/` routes. */
export const browserModule = join(import.meta.dirname ?? "", "../build/browser.js");

/** @param {Uint8Array} bytes */
export const encode = (bytes) => Buffer.from(bytes).toString("base64url");

/** @param {string} text */
export const decode = (text) => new Uint8Array(Buffer.from(text, "base64url"));

/**
 * @param {import("./core.js").Question} question
 * @returns {boolean | Promise<boolean>}
 */
export function verify({ key, algorithm: { hash, saltLength }, message, signature }) {
  const padding = saltLength && crypto.constants.RSA_PKCS1_PSS_PADDING;
  const how = /** @type {any} */ ({ key, format: "jwk", dsaEncoding: "ieee-p1363", padding, saltLength });
  const digest = hash?.replace("SHA-", "sha");
  return crypto.verify(digest, Buffer.from(message, "base64url"), how, Buffer.from(signature, "base64url"));
}
