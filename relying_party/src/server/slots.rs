//! A fixed number of connections, shared among the addresses that want them.
//!
//! An address may hold any number while there are some to spare. Once all are taken, each newcomer
//! displaces a connection of the address that holds the most.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::http::Throttle;

/// An address with no more than this is never displaced. A browser opens six.
const SHARE: usize = 8;

pub(super) struct Slots {
    count: u32,
    free: Arc<Semaphore>,
    holders: Mutex<HashMap<IpAddr, Vec<Arc<Tenant>>>>,
    warning: Throttle,
}

/// One connection's place, which it gives up when this is dropped.
pub(super) struct Slot {
    slots: Arc<Slots>,
    holder: Option<IpAddr>,
    tenant: Arc<Tenant>,
    _permit: OwnedSemaphorePermit,
}

struct Tenant {
    /// When the connection last began a request, or else when it was opened.
    active: Mutex<Instant>,
    displaced: Notify,
}

impl Slots {
    pub(super) fn new(count: u32) -> Arc<Self> {
        Arc::new(Self {
            count,
            free: Arc::new(Semaphore::new(count as usize)),
            holders: Mutex::default(),
            warning: Throttle::new(),
        })
    }

    /// Waits for a slot. One without a `holder`, as a trusted proxy's is, is never displaced.
    pub(super) async fn take(self: &Arc<Self>, holder: Option<IpAddr>) -> Slot {
        if self.are_full() {
            self.displace();
        }
        let permit = self.free.clone().acquire_owned().await;
        let tenant = Arc::new(Tenant {
            active: Mutex::new(Instant::now()),
            displaced: Notify::new(),
        });
        if let Some(holder) = holder {
            self.holders
                .lock()
                .entry(holder)
                .or_default()
                .push(tenant.clone());
        }
        Slot {
            slots: self.clone(),
            holder,
            tenant,
            _permit: permit.expect("the semaphore is never closed"),
        }
    }

    /// Waits until every slot has been given up.
    pub(super) async fn emptied(&self) {
        drop(self.free.acquire_many(self.count).await);
    }

    fn are_full(&self) -> bool {
        self.free.available_permits() == 0
    }

    /// Tells the greediest address's quietest connection to close.
    fn displace(&self) {
        let holders = self.holders.lock();
        let greediest = holders.iter().max_by_key(|(_, tenants)| tenants.len());
        let greediest = greediest.filter(|(_, tenants)| tenants.len() > SHARE);
        let Some((client, tenants)) = greediest else {
            if self.warning.is_due() {
                tracing::warn!(
                    slots = self.count,
                    "all connections are taken, and new ones wait"
                );
            }
            return;
        };
        if self.warning.is_due() {
            let held = tenants.len();
            tracing::warn!(%client, held, "all connections are taken, so this client's give way");
        }
        if let Some(quietest) = tenants.iter().min_by_key(|tenant| *tenant.active.lock()) {
            quietest.displaced.notify_one();
        }
    }
}

impl Slot {
    /// Notes that a request has begun.
    pub(super) fn touch(&self) {
        *self.tenant.active.lock() = Instant::now();
    }

    /// When the last request began, or else when the connection was opened.
    pub(super) fn last_active(&self) -> Instant {
        *self.tenant.active.lock()
    }

    pub(super) fn is_scarce(&self) -> bool {
        self.slots.are_full()
    }

    /// Completes when the slot is wanted for someone else.
    pub(super) async fn displaced(&self) {
        self.tenant.displaced.notified().await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut holders = self.slots.holders.lock();
        if let Some(holder) = self.holder
            && let Some(tenants) = holders.get_mut(&holder)
        {
            tenants.retain(|tenant| !Arc::ptr_eq(tenant, &self.tenant));
            if tenants.is_empty() {
                holders.remove(&holder);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn take(slots: &Arc<Slots>, holder: Option<u8>) -> Option<Slot> {
        slots
            .take(holder.map(|host| [192, 0, 2, host].into()))
            .now_or_never()
    }

    fn displaced(held: &[Slot]) -> Vec<usize> {
        (0..held.len())
            .filter(|&index| held[index].displaced().now_or_never().is_some())
            .collect()
    }

    #[test]
    fn the_quietest_connection_of_the_greediest_address_gives_way() {
        let slots = Slots::new(39);
        let holders = [vec![None; 20], vec![Some(1); 9], vec![Some(2); 10]].concat();
        let mut held = Vec::from_iter(
            holders
                .into_iter()
                .map(|holder| take(&slots, holder).unwrap()),
        );
        held[29].touch();
        assert_eq!(displaced(&held), [0; 0]);
        assert!(take(&slots, Some(3)).is_none());
        assert_eq!(displaced(&held), [30]);
        held.remove(30);
        assert!(take(&slots, Some(3)).is_some());
        held.clear();
        assert!(slots.holders.lock().is_empty());
    }

    #[test]
    fn a_trusted_proxy_and_a_modest_client_keep_theirs() {
        let slots = Slots::new(28);
        let holders = [vec![None; 20], vec![Some(1); SHARE]].concat();
        let held = Vec::from_iter(
            holders
                .into_iter()
                .map(|holder| take(&slots, holder).unwrap()),
        );
        assert!(take(&slots, Some(2)).is_none());
        assert_eq!(displaced(&held), [0; 0]);
    }
}
