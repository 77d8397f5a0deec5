/** What the core needs of workerd, which compiles only the WebAssembly that a module imports. */

// @ts-ignore: build.js makes it.
import compiled from "../build/core.wasm";

/** @returns {WebAssembly.Module} */
export const compile = () => compiled;

export const browserModule = "";

/** @param {Uint8Array} bytes */
export function encode(bytes) {
  const binary = Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
  return btoa(binary).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

/** @param {string} text */
export function decode(text) {
  return Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
}

/** @param {import("./core.js").Question} question */
export function verify({ key, algorithm, message, signature }) {
  return crypto.subtle.importKey("jwk", key, algorithm, false, ["verify"]).then(
    (imported) => crypto.subtle.verify(algorithm, imported, decode(signature), decode(message)),
    () => false,
  );
}
