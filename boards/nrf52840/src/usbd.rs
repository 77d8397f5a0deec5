//! embassy-nrf 0.11's USB driver, with what Nordic's own driver does besides.
//!
//! `docs/firmware-reference.md` lists the differences. One task polls the bus and both endpoints,
//! and each DMA ends within a poll, so none overlaps another or a suspension.

use core::future::poll_fn;
use core::pin::pin;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst, compiler_fence};
use core::task::Poll;

use embassy_nrf::pac::USBD;
use embassy_nrf::pac::usbd::vals::{Io, Lowpower, Value};
use embassy_usb::driver::{
    Bus, Driver, Endpoint, EndpointAddress, EndpointAllocError, EndpointError, EndpointIn,
    EndpointInfo, EndpointOut, EndpointType, Event, Unsupported,
};

use crate::chip::{Erratum, write_erratum};

static IS_SUSPENDED: AtomicBool = AtomicBool::new(false);

/// Wraps the driver, its bus or one of its endpoints.
pub(crate) struct Mended<T>(pub(crate) T);

impl<'a, D: Driver<'a>> Driver<'a> for Mended<D> {
    type EndpointOut = Mended<D::EndpointOut>;
    type EndpointIn = Mended<D::EndpointIn>;
    type ControlPipe = D::ControlPipe;
    type Bus = Mended<D::Bus>;

    fn alloc_endpoint_out(
        &mut self,
        kind: EndpointType,
        address: Option<EndpointAddress>,
        size: u16,
        interval_ms: u8,
    ) -> Result<Self::EndpointOut, EndpointAllocError> {
        let endpoint = self.0.alloc_endpoint_out(kind, address, size, interval_ms);
        endpoint.map(Mended)
    }

    fn alloc_endpoint_in(
        &mut self,
        kind: EndpointType,
        address: Option<EndpointAddress>,
        size: u16,
        interval_ms: u8,
    ) -> Result<Self::EndpointIn, EndpointAllocError> {
        let endpoint = self.0.alloc_endpoint_in(kind, address, size, interval_ms);
        endpoint.map(Mended)
    }

    fn start(self, control_size: u16) -> (Self::Bus, Self::ControlPipe) {
        let (bus, control) = self.0.start(control_size);
        (Mended(bus), control)
    }
}

impl<B: Bus> Bus for Mended<B> {
    async fn enable(&mut self) {
        self.0.enable().await;
        // Erratum 211: the controller oversleeps a resumption unless erratum 187's workaround stays.
        write_erratum(Erratum::Unlock, 0x9375);
        write_erratum(Erratum::StayReady, 3);
        write_erratum(Erratum::Unlock, 0x9375);
    }

    async fn disable(&mut self) {
        self.0.disable().await;
    }

    async fn poll(&mut self) -> Event {
        let event = self.0.poll().await;
        let was_suspended = IS_SUSPENDED.swap(event == Event::Suspend, Relaxed);
        // embassy enters low power even if the host has resumed already, as it can during an erasure.
        if was_suspended && USBD.lowpower().read().lowpower() == Lowpower::LowPower {
            USBD.lowpower()
                .write(|w| w.set_lowpower(Lowpower::ForceNormal));
        }
        event
    }

    fn endpoint_set_enabled(&mut self, address: EndpointAddress, enabled: bool) {
        restart_toggle(address);
        self.0.endpoint_set_enabled(address, enabled);
    }

    fn endpoint_set_stalled(&mut self, address: EndpointAddress, stalled: bool) {
        restart_toggle(address);
        self.0.endpoint_set_stalled(address, stalled);
    }

    fn endpoint_is_stalled(&mut self, address: EndpointAddress) -> bool {
        self.0.endpoint_is_stalled(address)
    }

    async fn remote_wakeup(&mut self) -> Result<(), Unsupported> {
        Err(Unsupported)
    }
}

/// A host that configures an endpoint, or clears its halt, goes on with DATA0. If the controller
/// does not, the next packet passes for a repetition and is dropped.
fn restart_toggle(address: EndpointAddress) {
    if !(1..=7).contains(&address.index()) {
        return;
    }
    // The first write selects the endpoint.
    for value in [Value::Nop, Value::Data0] {
        USBD.dtoggle().write(|w| {
            w.set_ep(address.index() as u8);
            w.set_io(if address.is_in() { Io::In } else { Io::Out });
            w.set_value(value);
        });
    }
}

impl<E: Endpoint> Endpoint for Mended<E> {
    fn info(&self) -> &EndpointInfo {
        self.0.info()
    }

    async fn wait_enabled(&mut self) {
        self.0.wait_enabled().await;
    }
}

impl<E: EndpointIn> EndpointIn for Mended<E> {
    async fn write(&mut self, packet: &[u8]) -> Result<(), EndpointError> {
        transfer(self.0.write(packet)).await
    }
}

impl<E: EndpointOut> EndpointOut for Mended<E> {
    /// The end of a DMA arms the endpoint. embassy then arms it again, which discards a packet
    /// that came in between. Given no room, it only waits for a packet, and leaves the DMA to us.
    async fn read(&mut self, room: &mut [u8]) -> Result<usize, EndpointError> {
        transfer(async {
            match self.0.read(&mut []).await {
                Err(EndpointError::BufferOverflow) => Ok(fetch(self.info().addr.index(), room)),
                other => other,
            }
        })
        .await
    }
}

fn fetch(endpoint: usize, room: &mut [u8]) -> usize {
    let size = room.len().min(USBD.size().epout(endpoint).read().0 as _);
    let address = room.as_mut_ptr().expose_provenance();
    let (buffer, end) = (USBD.epout(endpoint), USBD.events_endepout(endpoint));
    buffer.ptr().write_value(address as u32);
    buffer.maxcnt().write(|w| w.set_maxcnt(size as u8));
    end.write_value(0);
    compiler_fence(SeqCst);
    USBD.tasks_startepout(endpoint).write_value(1);
    while end.read() == 0 {}
    compiler_fence(SeqCst);
    size
}

/// Polls a future that may run a DMA. One that starts in low power never ends, so none is polled
/// on a suspended bus, whose next event wakes the task.
async fn transfer<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    poll_fn(|context| {
        if IS_SUSPENDED.load(Relaxed) {
            return Poll::Pending;
        }
        // Erratum 199: the controller would miss the end of a control transfer during the DMA.
        write_erratum(Erratum::DuringDma, 0x82);
        let poll = future.as_mut().poll(context);
        write_erratum(Erratum::DuringDma, 0);
        poll
    })
    .await
}
