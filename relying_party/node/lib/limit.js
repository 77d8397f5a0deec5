/** The routes' limit on the rate of requests. */

import { BlockList, isIP } from "node:net";

const MINUTE = 60_000;

const inside = new BlockList();
for (const network of ["10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1/128", "fc00::/7"]) {
  const [address = "", prefix] = network.split("/");
  inside.addSubnet(address, Number(prefix), familyOf(address));
}

/**
 * Admits each client `perMinute` times at once, and then as often in each minute.
 *
 * @param {number} perMinute
 * @returns {(peer?: string, forwardedFor?: string) => boolean}
 */
export function rateLimit(perMinute) {
  /** When each client's allowance is whole again. That is within a minute, so older entries can go. */
  let [recent, older, turned] = [new Map(), new Map(), 0];
  return (peer = "", forwardedFor = "") => {
    const [client, now] = [clientOf(peer, forwardedFor), Date.now()];
    if (!client) return true;
    if (Math.abs(now - turned) >= MINUTE) [recent, older, turned] = [new Map(), recent, now];
    const repaid = Math.max(now, recent.get(client) ?? older.get(client) ?? 0) + MINUTE / perMinute;
    return repaid <= now + MINUTE && Boolean(recent.set(client, repaid));
  };
}

/**
 * The last public address, as a private one may be a proxy's and all before it is the client's own
 * claim. Someone inside the site's network has none.
 *
 * @param {string} peer
 * @param {string} forwardedFor
 */
function clientOf(peer, forwardedFor) {
  const hops = [...forwardedFor.split(","), peer].map((hop) => hop.trim().replace(/^::ffff:(?=\d+\.)|(?<=\.\d+):\d+$/g, ""));
  const address = hops.reverse().find((hop) => isIP(hop) && !inside.check(hop, familyOf(hop)));
  if (!address?.includes(":")) return address;
  // One subscriber has a whole /64.
  const [head = [], tail = []] = address.split("::").map((half) => half.split(":"));
  return [...head, ...Array(Math.max(0, 8 - head.length - tail.length)).fill(""), ...tail].slice(0, 4).map((group) => parseInt(`0${group}`, 16)).join();
}

/** @param {string} address */
function familyOf(address) {
  return address.includes(":") ? "ipv6" : "ipv4";
}
