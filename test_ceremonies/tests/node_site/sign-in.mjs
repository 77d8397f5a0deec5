// One sign-in for each of `answers`, wherever this is loaded. The last is forged.
import { PqskError, RelyingParty } from "pqsk";

export async function signIn(answers) {
  const outcomes = [];
  for (const { credential, response } of answers) {
    const store = { load: () => ({ ...credential, publicKey: Uint8Array.from(credential.publicKey) }), replace: () => true };
    const rp = new RelyingParty({ origins: [JSON.parse(atob(response.response.clientDataJSON)).origin], store });
    const { state } = await rp.generateAuthenticationOptions({ challenge: "a challenge of our own" });
    const verified = rp.verifyAuthenticationResponse({ response, state });
    outcomes.push(await verified.then(({ verified }) => verified, (error) => error instanceof PqskError && error.code));
  }
  return outcomes.join();
}
