//! Starting and stopping a software key.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use pqsk_durable::{Disk, RealDisk};

use crate::board::Desktop;
use crate::bus::socket::{self, Listener};
use crate::bus::uhid::Uhid;
use crate::bus::{Bus, Line};
use crate::control::Control;
use crate::error::cannot;
use crate::touch::Button;
use crate::{Error, Snapshots, Store, Touch};

const UHID: &str = "/dev/uhid";
/// ML-DSA signs on the stack, and needs far more of it when it is not optimised.
const STACK_LEN: usize = 8 << 20;

/// How to run a [`Key`].
#[derive(Clone)]
pub struct Options {
    store: Store,
    socket: Option<PathBuf>,
    uhid: bool,
    touch: Touch,
    control: Option<PathBuf>,
    snapshots: Snapshots,
}

impl Options {
    /// A key on `store` that prompts for touches, and is not yet connected to anything.
    pub fn new(store: Store) -> Self {
        Self {
            store,
            socket: None,
            uhid: false,
            touch: Touch::default(),
            control: None,
            snapshots: Snapshots::Memory,
        }
    }

    /// Serves 64-byte CTAPHID reports on a Unix stream socket that only the user can reach.
    #[must_use]
    pub fn socket(mut self, path: impl Into<PathBuf>) -> Self {
        self.socket = Some(path.into());
        self
    }

    /// Appears to Linux programs as a USB key.
    #[must_use]
    pub fn uhid(mut self) -> Self {
        self.uhid = true;
        self
    }

    /// Chooses how the key gets a touch.
    #[must_use]
    pub fn touch(mut self, touch: Touch) -> Self {
        self.touch = touch;
        self
    }

    /// Says which snapshots of this computer may be resumed. The default is
    /// [`Snapshots::Memory`], which assumes nothing. The least that a file allows is `None`.
    #[must_use]
    pub fn snapshots(mut self, snapshots: Snapshots) -> Self {
        self.snapshots = snapshots.max(Snapshots::None);
        self
    }

    /// Hands the button and the power switch to whoever connects to a socket at `path`.
    #[must_use]
    pub fn test_control(mut self, path: impl Into<PathBuf>) -> Self {
        self.control = Some(path.into());
        self
    }
}

/// A running software key. Dropping it unplugs it.
#[must_use = "the key is unplugged when this is dropped"]
pub struct Key {
    plug: Plug,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

/// Unplugs a [`Key`] from another thread.
#[derive(Clone)]
pub struct Plug(Line);

impl Plug {
    /// Stops the key at its next look at the cable, so never in the middle of a commit.
    pub fn pull(&self) {
        self.0.unplug();
    }
}

impl Key {
    /// The name under which the key appears on USB.
    pub const USB_NAME: &str = "pqsk software key";

    /// Plugs the key in, on a thread of its own. It is ready for clients when this returns.
    pub fn start(options: Options) -> Result<Self, Error> {
        let bus = Bus::new();
        let plug = Plug(bus.line());
        let (ready, is_ready) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("key".into())
            .stack_size(STACK_LEN)
            .spawn(move || run(options, bus, &ready))
            .map_err(cannot("start a thread for", Path::new("the key")))?;
        let mut key = Self {
            plug,
            thread: Some(thread),
        };
        if is_ready.recv().is_err() {
            key.join()?;
        }
        Ok(key)
    }

    /// Finds out whether a key could appear on USB here. If not, the error says how to allow it.
    pub fn check_uhid() -> Result<(), Error> {
        Uhid::open(Path::new(UHID)).map(drop)
    }

    /// A handle with which to unplug the key while [`Key::wait`] blocks.
    pub fn plug(&self) -> Plug {
        self.plug.clone()
    }

    /// Blocks until the key is unplugged, or stops because it cannot write its store.
    pub fn wait(mut self) -> Result<(), Error> {
        self.join()
    }

    fn join(&mut self) -> Result<(), Error> {
        let ended = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        self.plug.pull();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn run(options: Options, bus: Bus, ready: &mpsc::Sender<()>) -> Result<(), Error> {
    let Options {
        store,
        socket,
        uhid,
        touch,
        control,
        snapshots,
    } = options;
    // The sockets open last, as they may lie in the store, but a taken one must not leave a store.
    for path in socket.iter().chain(&control) {
        socket::check_free(path)?;
    }
    let line = bus.line();
    let uhid = uhid.then(|| Uhid::open(Path::new(UHID))).transpose()?;
    let control = control.map(|path| (path, Control::new(line.clone())));
    let disk: Box<dyn Disk> = match &control {
        Some((_, control)) => Box::new(control.clone()),
        None => touch.check().map(|()| Box::new(RealDisk))?,
    };
    let opened = store.open(disk)?;
    // Only now, since a button in the terminal reads standard input for good.
    let button: Box<dyn Button> = match &control {
        Some((_, control)) => Box::new(control.clone()),
        None => touch.button(line.clone()),
    };
    let mut key = Desktop::boot(opened, bus, button, snapshots)?;
    // Wipes the passphrase.
    drop(store);

    let mut listeners = Vec::new();
    if let Some((path, control)) = control {
        control.start_counting();
        listeners.push(Listener::start(&path, move |stream| {
            control.serve(&stream)
        })?);
    }
    if let Some(uhid) = &uhid {
        uhid.plug_in(line.clone())
            .map_err(cannot("make a device with", Path::new(UHID)))?;
    }
    if let Some(path) = socket {
        listeners.push(Listener::start(&path, move |stream| {
            socket::serve_reports(stream, &line)
        })?);
    }
    let _ = ready.send(());
    Desktop::run(&mut key)
}
