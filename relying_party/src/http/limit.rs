//! The rate limit, and the address that it is charged to.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use ipnet::IpNet;
use parking_lot::Mutex;

const MINUTE_NS: u64 = 60_000_000_000;
const BUCKETS: usize = 1 << 16;

/// The generic cell rate algorithm over a fixed table, so that 512 KiB serve any number of clients.
///
/// Clients that fall in one bucket share an allowance. The hash is keyed, so nobody can choose whose.
pub(super) struct RateLimit {
    /// For each bucket, when its allowance will be whole again, in nanoseconds since `start`.
    repaid_at: Box<[AtomicU64]>,
    cost_ns: u64,
    hasher: RandomState,
    start: Instant,
}

impl RateLimit {
    pub(super) fn new(per_minute: NonZeroU32) -> Self {
        Self {
            repaid_at: (0..BUCKETS).map(|_| AtomicU64::new(0)).collect(),
            cost_ns: MINUTE_NS / u64::from(per_minute.get()),
            hasher: RandomState::new(),
            start: Instant::now(),
        }
    }

    /// Charges one request to `client`, or says how long it has to wait.
    pub(super) fn charge(&self, client: IpAddr) -> Result<(), Duration> {
        self.charge_at(client, self.start.elapsed().as_nanos() as u64)
    }

    fn charge_at(&self, client: IpAddr, now: u64) -> Result<(), Duration> {
        let bucket = self.hasher.hash_one(subscriber(client)) as usize % BUCKETS;
        let debt = |repaid_at: u64| repaid_at.saturating_sub(now) + self.cost_ns;
        self.repaid_at[bucket]
            .fetch_update(Relaxed, Relaxed, |at| {
                (debt(at) <= MINUTE_NS).then(|| now + debt(at))
            })
            .map(drop)
            .map_err(|at| Duration::from_nanos(debt(at) - MINUTE_NS))
    }
}

/// Lets a warning that clients can provoke into the log once a minute.
pub(crate) struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub(crate) fn is_due(&self) -> bool {
        let mut last = self.0.lock();
        let is_due = last.is_none_or(|last| last.elapsed() >= Duration::from_nanos(MINUTE_NS));
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}

/// One IPv6 subscriber has a whole /64 to pick addresses from.
pub(super) fn subscriber(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
    }
}

/// Walks `X-Forwarded-For` from the right for as long as a trusted proxy wrote it. The rest is the client's own claim.
pub(super) fn client_address(peer: IpAddr, headers: &HeaderMap, proxies: &[IpNet]) -> IpAddr {
    let hops = headers
        .get_all("x-forwarded-for")
        .iter()
        .rev()
        .flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
    let mut client = peer.to_canonical();
    for hop in hops {
        match parse_hop(hop) {
            Some(hop) if proxies.iter().any(|proxy| proxy.contains(&client)) => client = hop,
            _ => break,
        }
    }
    client
}

/// Some proxies add the port.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let address = hop
        .parse()
        .or_else(|_| hop.parse().map(|socket: SocketAddr| socket.ip()));
    address.ok().map(|address| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderValue;

    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn allows_a_minute_at_once_and_then_a_steady_rate() {
        let limit = RateLimit::new(6.try_into().unwrap());
        let charge = |second| limit.charge_at(ip("192.0.2.1"), second * SECOND);
        let burst = |second| (0..100).filter(|_| charge(second).is_ok()).count();
        assert_eq!(burst(0), 6);
        assert_eq!(charge(3), Err(Duration::from_secs(7)));
        assert_eq!(burst(10), 1);
        assert_eq!(burst(3600), 6);
    }

    #[test]
    fn an_ipv6_network_is_one_client() {
        assert_eq!(
            subscriber(ip("2001:db8:0:1::1")),
            subscriber(ip("2001:db8:0:1:ffff::2"))
        );
        assert_ne!(
            subscriber(ip("2001:db8:0:1::1")),
            subscriber(ip("2001:db8:0:2::1"))
        );
    }

    #[test]
    fn believes_only_what_a_trusted_proxy_wrote() {
        let proxies = ["10.0.0.0/8".parse().unwrap()];
        let cases: [(&str, &[&[u8]], &str); 9] = [
            ("192.0.2.1", &[b"198.51.100.7"], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("10.0.0.1", &[b"198.51.100.7, 192.0.2.1"], "192.0.2.1"),
            (
                "10.0.0.1",
                &[b"198.51.100.7", b"192.0.2.1,10.0.0.2"],
                "192.0.2.1",
            ),
            ("10.0.0.1", &[b"\xff, 192.0.2.1"], "192.0.2.1"),
            ("10.0.0.1", &[b"192.0.2.1, unknown"], "10.0.0.1"),
            ("10.0.0.1", &[b"[2001:db8::1]:443"], "2001:db8::1"),
            ("::ffff:10.0.0.1", &[b"192.0.2.1:5000"], "192.0.2.1"),
            ("::ffff:192.0.2.1", &[], "192.0.2.1"),
        ];
        for (peer, lines, client) in cases {
            let mut headers = HeaderMap::new();
            for line in lines {
                headers.append("x-forwarded-for", HeaderValue::from_bytes(line).unwrap());
            }
            assert_eq!(
                client_address(ip(peer), &headers, &proxies),
                ip(client),
                "{headers:?}"
            );
        }
    }
}
