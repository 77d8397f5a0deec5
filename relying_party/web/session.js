/** Signing in and out, and where that leaves the user. */

import { withTouch } from "./dialogs.js";
import { PqskError } from "./pqsk.js";
import { alarm, failure, isUnanswered, news, perform, pqsk, refresh, state, update } from "./state.js";
import { viewOf } from "./view.js";
import { demandsPostQuantum, wayBack } from "./way-back.js";

/** @import { SignedIn, SignInOptions } from "./pqsk.js" */
/** @import { Facts, Report, State } from "./state.js" */

/** Ends the offer of passkeys in the name field. Null while none has been made. @type {AbortController | null} */
let autofill = null;

/**
 * @param {SignInOptions} options
 * @param {Facts} before
 */
export function signIn(options, before) {
  const postQuantum = demandsPostQuantum(before);
  settleSignIn(() => withTouch((steps) => pqsk.signIn({ ...options, postQuantum, ...steps })), before);
}

/**
 * @param {() => Promise<SignedIn>} ceremony
 * @param {Facts} before
 * @param {() => void} [retry]
 */
function settleSignIn(ceremony, before, retry) {
  perform(
    ceremony,
    ({ tier, chosen }, facts) => arrive(tier && !chosen && facts.site.trial ? `Signed in on the ${tier} tier.` : "Signed in.", facts),
    (facts) => (hasNewSession(before, facts) ? arrive("Signed in.", facts) : null),
    retry,
  );
}

export function signOut() {
  /** @type {Report} */
  const signedOut = ({ session }) => (session.username === null ? news("Signed out.") : null);
  perform(() => pqsk.signOut(), (_, facts) => signedOut(facts), signedOut);
}

/** Reports on a visit to `sign-out`, which the server follows only if this site or the user made it. @type {Report} */
export function afterSignOutLink({ address, session }) {
  if (!/^\?signed-out(&|$)/.test(address.search)) return null;
  address.search = address.search.replace(/signed-out&?/, "");
  history.replaceState(history.state, "", address);
  return session.username === null ? news("Signed out.") : alarm("You are still signed in. To leave, press “Sign out”.");
}

/**
 * Offers passkeys in the name field while the sign-in form is idle and nobody is signed in. After an
 * offer has failed, the next waits for the user, so that a provider that answers by itself cannot spin.
 * None is made where a post-quantum key is needed, as the browser would list the classical ones too.
 *
 * @param {State} state
 */
export function steerAutofill(state) {
  if (viewOf(state) !== "sign-in" || state.progress || state.facts?.session.key || (state.facts && demandsPostQuantum(state.facts))) {
    autofill?.abort();
    autofill = null;
  } else if (!autofill && state.facts && !state.notice?.retry) {
    autofill = new AbortController();
    offerAutofill(autofill.signal, state.facts);
  }
}

/**
 * @param {AbortSignal} signal
 * @param {Facts} before
 */
async function offerAutofill(signal, before) {
  let picked = false;
  const offer = pqsk.autofill({
    signal,
    onRetry: () => update({ notice: news("Touch your key once more.") }),
    onSend: () => {
      if (picked) return;
      // From here on it is a sign-in like any other, which the form going busy must not abort.
      picked = true;
      autofill = null;
      settleSignIn(() => /** @type {Promise<SignedIn>} */ (offer), before, () => refresh());
    },
  });
  await offer.catch((error) => {
    // Nobody asked for the offer, so the browser's refusal is no news. The server's is.
    if (picked || signal.aborted || !(isUnanswered(error) || (error instanceof PqskError && error.status))) return;
    const text = `Saved passkeys cannot be offered. ${failure(error).text}`;
    update({ notice: { ...(state.notice ?? alarm(text)), retry: () => refresh() } });
  });
}

/**
 * Reports a new session, and sends its user back to where they came from.
 *
 * @param {string} text
 * @param {Facts} facts
 * @param {boolean} [stay] Shows their keys first, and leaves the way back to a link.
 */
export function arrive(text, facts, stay) {
  if (facts.session.username === null) return alarm("The site accepted your key, but you are not signed in. Allow its cookies, and sign in again.");
  for (const form of document.forms) form.reset();
  if (facts.badLink || facts.address.hash === "#add-key") setFragment(facts);
  syncPasskeys(facts);
  const back = wayBack(facts);
  if (back?.url && stay) setFragment(facts, "#keys");
  else if (back?.url && back.ready) location.replace(back.url);
  return news(text);
}

/**
 * Changes the view, or takes a link that is now spent out of the address.
 *
 * @param {Facts} facts
 */
export function setFragment({ address }, fragment = "") {
  address.hash = fragment;
  history.replaceState(history.state, "", address);
}

/** A courtesy to password managers, whose failure is no concern of the user's. @param {Facts} facts */
export function syncPasskeys({ session }) {
  if (session.username !== null) pqsk.syncPasskeys().catch(() => {});
}

/** @type {(before: Facts, after: Facts) => boolean} */
export function hasNewSession(before, after) {
  return after.session.key !== null && after.session.key !== before.session.key;
}
