//! CTAPHID reports over USB: a task that serves the bus, and the core's side of it.

use core::future::{pending, poll_fn};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::task::{Poll, ready};

use embassy_executor::SendSpawner;
use embassy_futures::join::join4;
use embassy_futures::select::{Either, select};
use embassy_nrf::usb::vbus_detect::{self, HardwareVbusDetect};
use embassy_nrf::usb::{Driver, InterruptHandler};
use embassy_nrf::{Peri, bind_interrupts, peripherals::USBD};
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::channel::Channel;
use embassy_sync::signal::Signal;
use embassy_time::{Duration, Timer, with_timeout};
use embassy_usb::class::hid::{self, HidBootProtocol, HidReaderWriter, HidSubclass};
use embassy_usb::{Builder, Config, Handler, UsbVersion};
use pqsk_board::{KEEPALIVE, Link, PATIENCE_MS};
use pqsk_ctap::Packet;

use crate::usbd::Mended;

/// The Tock image's vendor and product, so that one udev rule serves both.
const ID: (u16, u16) = (0x1915, 0x521F);

/// FIDO's usage page, with one report of 64 bytes each way (CTAP 2.1, section 11.2.8.2).
#[rustfmt::skip]
const REPORT_DESCRIPTOR: &[u8] = &[
    0x06, 0xD0, 0xF1, 0x09, 0x01, 0xA1, 0x01,
    0x09, 0x20, 0x15, 0x00, 0x26, 0xFF, 0x00, 0x75, 0x08, 0x95, 0x40, 0x81, 0x02,
    0x09, 0x21, 0x15, 0x00, 0x26, 0xFF, 0x00, 0x75, 0x08, 0x95, 0x40, 0x91, 0x02,
    0xC0,
];

static INCOMING: Channel<CriticalSectionRawMutex, Packet, 1> = Channel::new();
static OUTGOING: Channel<CriticalSectionRawMutex, Packet, 2> = Channel::new();

/// CTAP asks for a keepalive every 100 ms, and a slice of the core's work can take longer.
const REPEAT_MS: u64 = 80;

/// The keepalive to repeat from now on, if any.
static TO_REPEAT: Signal<CriticalSectionRawMutex, Option<Packet>> = Signal::new();
static HASTE: Signal<CriticalSectionRawMutex, ()> = Signal::new();

/// The host was lost, and the core's side has yet to hear of it.
static LOST: AtomicBool = AtomicBool::new(false);

bind_interrupts!(struct Interrupts {
    USBD => InterruptHandler<USBD>;
    CLOCK_POWER => vbus_detect::InterruptHandler;
});

/// The core's side. Its futures are for [`block_on`](crate::chip::block_on), which polls them
/// after every interrupt and lets none come in the middle of a poll.
#[derive(Default)]
pub(crate) struct Usb {
    link: Link,
    /// The channel of a CTAP2 request whose answer has yet to begin.
    request: Option<[u8; 4]>,
}

/// What a keepalive says.
pub(crate) enum Status {
    Processing = 1,
    TouchNeeded = 2,
}

impl Usb {
    /// Keeps the client on `channel` waiting until its answer begins.
    pub(crate) fn begin(&mut self, channel: [u8; 4]) {
        self.request = Some(channel);
        self.repeat(Status::Processing);
    }

    /// Sets what that client hears, until the core sends it something.
    pub(crate) fn repeat(&self, status: Status) {
        TO_REPEAT.signal(self.request.map(|channel| {
            let mut packet = [0; 64];
            packet[..8].copy_from_slice([channel, [KEEPALIVE, 0, 1, status as u8]].as_flattened());
            packet
        }));
    }

    /// Queues `packet`, or drops it if its reader has gone.
    pub(crate) fn send(&mut self, packet: &Packet) -> impl Future<Output = ()> {
        poll_fn(|context| {
            let is_admitted = self.link().admits(packet);
            if self.request.as_ref() == packet.first_chunk() {
                let is_keepalive = packet[4] == KEEPALIVE;
                self.request.take_if(|_| !is_keepalive);
                TO_REPEAT.signal((is_admitted && is_keepalive).then_some(*packet));
            }
            if !is_admitted {
                return Poll::Ready(());
            }
            let room = OUTGOING.poll_ready_to_send(context);
            room.map(|()| OUTGOING.try_send(*packet).expect("there is room"))
        })
    }

    /// The next report for the core.
    pub(crate) fn receive(&mut self) -> impl Future<Output = Packet> {
        poll_fn(|context| {
            if let Some(cancellation) = self.link().cancellation() {
                return Poll::Ready(cancellation);
            }
            let packet = ready!(INCOMING.poll_receive(context));
            self.link.regain();
            Poll::Ready(packet)
        })
    }

    fn link(&mut self) -> &mut Link {
        if LOST.swap(false, Relaxed) {
            self.link.lose();
        }
        &mut self.link
    }
}

/// Repeats the keepalive now, if a client is waiting.
pub(crate) fn hasten_keepalive() {
    HASTE.signal(());
}

/// Appears on the bus.
pub(crate) fn connect(spawner: SendSpawner, controller: Peri<'static, USBD>) {
    spawner.spawn(serve(controller).expect("this is the only such task"));
}

#[embassy_executor::task]
async fn serve(controller: Peri<'static, USBD>) {
    let mut config = Config::new(ID.0, ID.1);
    // There is no serial number, which would tell one key from another.
    (config.manufacturer, config.product) = (Some("pqsk"), Some("pqsk security key"));
    config.bcd_usb = UsbVersion::Two;
    config.composite_with_iads = false;
    (
        config.device_class,
        config.device_sub_class,
        config.device_protocol,
    ) = (0, 0, 0);

    let power = HardwareVbusDetect::new(Interrupts);
    let driver = Mended(Driver::new(controller, Interrupts, power));
    let [configuration, bos, control] = &mut [[0; 64]; 3];
    let (mut state, mut resets) = (hid::State::new(), Resets);
    let mut builder = Builder::new(driver, config, configuration, bos, &mut [], control);
    builder.handler(&mut resets);
    let hid = hid::Config {
        report_descriptor: REPORT_DESCRIPTOR,
        request_handler: None,
        poll_ms: 1,
        max_packet_size: 64,
        hid_subclass: HidSubclass::No,
        hid_boot_protocol: HidBootProtocol::None,
    };
    let (mut reader, mut writer) =
        HidReaderWriter::<_, 64, 64>::new(&mut builder, &mut state, hid).split();
    let mut device = builder.build();

    let read = async {
        loop {
            // A report that is taken only when there is room for it cannot outlive a reset.
            poll_fn(|context| INCOMING.poll_ready_to_send(context)).await;
            reader.ready().await;
            let mut packet = [0; 64];
            if reader.read(&mut packet).await.is_ok() {
                INCOMING.send(packet).await;
            }
        }
    };
    let write = async {
        loop {
            let packet = OUTGOING.receive().await;
            let patience = Duration::from_millis(PATIENCE_MS.into());
            if with_timeout(patience, writer.write(&packet)).await != Ok(Ok(())) {
                lose_host();
            }
        }
    };
    join4(device.run(), read, write, repeat_keepalives()).await;
}

async fn repeat_keepalives() {
    let mut keepalive = None;
    loop {
        HASTE.reset();
        let due = async move {
            let Some(packet) = keepalive else {
                return pending().await;
            };
            select(Timer::after_millis(REPEAT_MS), HASTE.wait()).await;
            packet
        };
        match select(TO_REPEAT.wait(), due).await {
            Either::First(next) => keepalive = next,
            // A full queue has a keepalive in it already.
            Either::Second(packet) => drop(OUTGOING.try_send(packet)),
        }
    }
}

struct Resets;

impl Handler for Resets {
    fn reset(&mut self) {
        INCOMING.clear();
        lose_host();
    }
}

fn lose_host() {
    TO_REPEAT.signal(None);
    OUTGOING.clear();
    LOST.store(true, Relaxed);
}
