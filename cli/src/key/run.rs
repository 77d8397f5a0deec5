//! `pqsk key run`.

use std::path::PathBuf;
use std::thread;

use anyhow::Result;
use pqsk_desktop::{Error, Key, Options, Snapshots, Store, Touch};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::print;
use super::store::StoreArgs;

pub(super) const SOCKET_NAME: &str = "key.sock";
const PASSPHRASE_TRIES: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "\
Without --store, --socket or --uhid, the standard store appears on USB if it can, and else on its
socket.")]
pub(super) struct Args {
    #[command(flatten)]
    store: StoreArgs,
    /// Serve CTAPHID reports on this Unix socket [default without --uhid: DIR/key.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Appear to browsers and tools as a USB key (Linux)
    #[arg(long)]
    uhid: bool,
    /// How the key gets a touch
    #[arg(long, value_enum, default_value_t = TouchArg::Prompt)]
    touch: TouchArg,
    #[command(flatten)]
    disk: Disk,
    /// For tests: take scripted touches and power cuts from this socket, in place of --touch
    #[arg(long, value_name = "PATH")]
    test_control: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct Disk {
    /// What may be put back to an earlier state, by a restore, a copy or a snapshot
    #[arg(
        long,
        value_enum,
        value_name = "KIND",
        env = "PQSK_SNAPSHOTS",
        ignore_case = true,
        default_value = "memory"
    )]
    snapshots: SnapshotsArg,
}

impl Disk {
    pub(super) fn snapshots(&self) -> Snapshots {
        match self.snapshots {
            SnapshotsArg::Memory => Snapshots::Memory,
            SnapshotsArg::Disk => Snapshots::Disk,
            SnapshotsArg::None => Snapshots::None,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TouchArg {
    /// Ask in the terminal, or else in a desktop dialog
    Prompt,
    /// Approve every request
    Auto,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SnapshotsArg {
    /// Anything, even a running machine: every signature is a backup signature
    Memory,
    /// Only files: one-time keys sign if they were made since the key started
    Disk,
    /// Nothing, ever: as on a board. For demos, tests, the pure suites and tickets
    None,
}

pub(super) fn run(args: &Args) -> Result<()> {
    serve(args).inspect_err(|error| {
        pqsk_desktop::error_dialog(&format!("The key is not running: {error:#}"));
    })
}

fn serve(args: &Args) -> Result<()> {
    let cable = Cable::choose(args)?;
    let key = start(args, &cable)?;
    // Until now a signal ends the process, which must be possible at a question too.
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let plug = key.plug();
    thread::spawn(move || signals.forever().for_each(|_| plug.pull()));
    // The key serves whether or not anyone reads this.
    let _ = print(&format!("ready on {}", cable.places().join(" and ")));
    Ok(key.wait()?)
}

/// Starts the key, and asks the user whatever that takes.
fn start(args: &Args, cable: &Cable) -> Result<Key> {
    let is_new = !args.store.locked()?.exists() && args.store.passphrase_file.is_none();
    if is_new && is_attended(args) {
        if cable.uhid {
            Key::check_uhid()?;
        }
        let (store, _) = args.store.encrypt()?;
        return Ok(Key::start(options(store, args, cable))?);
    }
    let mut tries = 1..PASSPHRASE_TRIES;
    loop {
        match Key::start(options(args.store.unlocked()?, args, cable)) {
            // A dialog that just closed would look like a key that had started.
            Err(Error::WrongPassphrase)
                if args.store.passphrase_file().is_none()
                    && tries.next().is_some()
                    && pqsk_desktop::error_dialog("Wrong passphrase. Try again.") => {}
            started => return Ok(started?),
        }
    }
}

/// Whether a person is there to choose a passphrase. A key without a terminal, on a socket that its
/// caller named and no browser can reach, is some program's.
fn is_attended(args: &Args) -> bool {
    let is_for_browsers = args.uhid || args.socket.is_none();
    matches!(args.touch, TouchArg::Prompt)
        && args.test_control.is_none()
        && (pqsk_desktop::has_terminal() || is_for_browsers && pqsk_desktop::is_unattended())
}

fn options(store: Store, args: &Args, cable: &Cable) -> Options {
    let mut options = Options::new(store).touch(match args.touch {
        TouchArg::Prompt => Touch::Prompt,
        TouchArg::Auto => Touch::Auto,
    });
    options = options.snapshots(args.disk.snapshots());
    if cable.uhid {
        options = options.uhid();
    }
    if let Some(path) = &cable.socket {
        options = options.socket(path);
    }
    if let Some(path) = &args.test_control {
        options = options.test_control(path);
    }
    options
}

/// Where the key can be reached.
struct Cable {
    uhid: bool,
    socket: Option<PathBuf>,
}

impl Cable {
    fn choose(args: &Args) -> Result<Self> {
        let mut uhid = args.uhid;
        if !uhid && args.socket.is_none() && args.store.folder.is_none() {
            uhid = Key::check_uhid()
                .inspect_err(|why| eprintln!("Browsers will not see the key: {why}"))
                .is_ok();
        }
        let in_store = args.store.folder()?.join(SOCKET_NAME);
        let socket = args.socket.clone().or((!uhid).then_some(in_store));
        Ok(Self { uhid, socket })
    }

    fn places(&self) -> Vec<String> {
        let usb = self.uhid.then(|| "USB".to_owned());
        let socket = self.socket.iter().map(|path| path.display().to_string());
        usb.into_iter().chain(socket).collect()
    }
}
