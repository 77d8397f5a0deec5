// Stands in for `navigator.credentials` in a page. Each request goes, as WebAuthn's JSON, to the function that
// Playwright exposes as `__pqskStandIn`. That gives `{credential}`, `{error, message}`, or null to leave it waiting.
(() => {
  if (!globalThis.PublicKeyCredential) return; // As in any page that is not a secure context.

  const toText = (bytes) =>
    btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""))
      .replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const toBuffer = (text) =>
    text == null ? null : Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0)).buffer;
  const isBytes = (value) => value instanceof ArrayBuffer || ArrayBuffer.isView(value);
  const bytesAsText = (_, value) =>
    isBytes(value) ? toText(new Uint8Array(value.buffer ?? value, value.byteOffset, value.byteLength)) : value;
  const outputsAsBytes = (name, value) => (["first", "second", "blob"].includes(name) ? toBuffer(value) : value);

  /** An object that passes for the browser's own. */
  const imitate = (type, members) => Object.create(type.prototype, Object.getOwnPropertyDescriptors(members));

  function toCredential(json) {
    const sent = json.response;
    const clientDataJSON = toBuffer(sent.clientDataJSON);
    const response = sent.attestationObject
      ? imitate(AuthenticatorAttestationResponse, {
          clientDataJSON,
          attestationObject: toBuffer(sent.attestationObject),
          getAuthenticatorData: () => toBuffer(sent.authenticatorData),
          getPublicKey: () => toBuffer(sent.publicKey),
          getPublicKeyAlgorithm: () => sent.publicKeyAlgorithm,
          getTransports: () => [...sent.transports],
        })
      : imitate(AuthenticatorAssertionResponse, {
          clientDataJSON,
          authenticatorData: toBuffer(sent.authenticatorData),
          signature: toBuffer(sent.signature),
          userHandle: toBuffer(sent.userHandle),
        });
    return imitate(PublicKeyCredential, {
      id: json.id,
      rawId: toBuffer(json.rawId),
      type: json.type,
      authenticatorAttachment: json.authenticatorAttachment,
      response,
      getClientExtensionResults: () => JSON.parse(JSON.stringify(json.clientExtensionResults), outputsAsBytes),
      toJSON: () => structuredClone(json),
    });
  }

  async function ask(call, { publicKey, mediation = "optional", signal }) {
    signal?.throwIfAborted();
    const listed = publicKey.allowCredentials ?? publicKey.excludeCredentials ?? [];
    const binary = [publicKey.challenge, ...listed.map(({ id }) => id), ...(call === "create" ? [publicKey.user?.id] : [])];
    if (!binary.every(isBytes)) throw new TypeError("A challenge or an ID is not an ArrayBuffer or a view of one.");
    const ancestors = [...(location.ancestorOrigins ?? [])];
    const topOrigin = ancestors.some((other) => other !== origin) ? ancestors.at(-1) : null;
    const options = JSON.parse(JSON.stringify(publicKey, bytesAsText));
    const id = crypto.randomUUID();
    return new Promise((resolve, reject) => {
      signal?.addEventListener("abort", () => {
        reject(signal.reason);
        globalThis.__pqskStandIn({ call: "abort", id });
      });
      globalThis.__pqskStandIn({ call, id, options, mediation, origin, topOrigin }).then((reply) => {
        if (reply?.credential) resolve(toCredential(reply.credential));
        else if (reply) reject(new DOMException(reply.message, reply.error));
      }, reject);
    });
  }

  for (const call of ["create", "get"]) {
    const own = CredentialsContainer.prototype[call];
    CredentialsContainer.prototype[call] = function (request) {
      return request?.publicKey ? ask(call, request) : own.call(this, request);
    };
  }
  PublicKeyCredential.isConditionalMediationAvailable = async () => true;
})();
