//! The buttons and LEDs, watched by a task, so that a touch is seen while the core computes.

use core::cell::RefCell;

use embassy_executor::SendSpawner;
use embassy_sync::blocking_mutex::Mutex;
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex as Raw;
use embassy_sync::signal::Signal;
use embassy_time::{Instant, Timer};
use pqsk_board::Panel;

use crate::chip::SETTINGS;
use crate::settings::Settings;

const POLL_MS: u64 = 1;

static PANEL: Mutex<Raw, RefCell<Option<Panel<Settings>>>> = Mutex::new(RefCell::new(None));
static CHANGED: Signal<Raw, ()> = Signal::new();

/// Raised once for each prompt that gets its touch.
pub(crate) static TOUCHED: Signal<Raw, ()> = Signal::new();

pub(crate) fn start(spawner: SendSpawner) {
    spawner.spawn(watch().expect("this is the only such task"));
}

/// Starts or ends a prompt or a wink. `action` is given the time in milliseconds.
pub(crate) fn change(action: impl FnOnce(&mut Panel<Settings>, u64)) {
    with(action);
    CHANGED.signal(());
}

pub(crate) fn is_touched() -> bool {
    with(|panel, _| panel.is_touched())
}

fn with<T>(action: impl FnOnce(&mut Panel<Settings>, u64) -> T) -> T {
    PANEL.lock(|panel| {
        let mut panel = panel.borrow_mut();
        let panel = panel.get_or_insert_with(|| Panel::new(SETTINGS));
        action(panel, Instant::now().as_millis())
    })
}

#[embassy_executor::task]
async fn watch() {
    let update = |panel: &mut Panel<Settings>, now_ms| {
        let was_touched = panel.is_touched();
        panel.update(now_ms);
        if panel.is_touched() && !was_touched {
            TOUCHED.signal(());
        }
        panel.is_active()
    };
    loop {
        CHANGED.wait().await;
        while with(update) {
            Timer::after_millis(POLL_MS).await;
        }
    }
}
