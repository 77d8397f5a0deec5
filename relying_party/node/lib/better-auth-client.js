/**
 * Better Auth's passkey client, whose `signIn.passkey` also takes `email` and `onRetry`, and asks
 * for the second touch by itself.
 *
 * @module
 */

import { passkeyClient as stockClient } from "@better-auth/passkey/client";

/** @typedef {ReturnType<typeof stockClient>} Stock */
/** @typedef {ReturnType<Stock["getActions"]>} Actions */
/** @typedef {Actions["signIn"]["passkey"]} StockSignIn */
/** @typedef {Parameters<StockSignIn>[0] & {email?: string, onRetry?: (message: string) => void}} Wishes */
/** @typedef {(wishes?: Wishes, options?: Parameters<StockSignIn>[1]) => ReturnType<StockSignIn>} SignIn */

/** @returns {Omit<Stock, "getActions"> & {getActions(...given: Parameters<Stock["getActions"]>): Omit<Actions, "signIn"> & {signIn: {passkey: SignIn}}}} */
export function passkeyClient() {
  const stock = stockClient();
  return {
    ...stock,
    getActions($fetch, ...rest) {
      /** @type {SignIn} */
      async function passkey({ email, onRetry, ...wishes } = {}, options) {
        /** @type {any} The refusal that holds the second ceremony. */
        let retry;
        /** @type {any} */
        const fetch = async (/** @type {string} */ path, /** @type {any} */ init) => {
          if (path.endsWith("-options")) return retry ? { data: retry.options } : $fetch(path, { ...init, query: email ? { email } : {} });
          const onError = (/** @type {any} */ failure) => failure.error.code === "RETRY" || init.onError(failure);
          return $fetch(path, { ...init, ...(init.onError && { onError }) });
        };
        const signIn = stock.getActions(fetch, ...rest).signIn.passkey;
        const first = await signIn(wishes, options);
        retry = first.error;
        if (retry?.code !== "RETRY") return first;
        onRetry?.(retry.message);
        return signIn({ ...wishes, autoFill: false }, options);
      }
      return { ...stock.getActions($fetch, ...rest), signIn: { passkey } };
    },
  };
}
