//! Private Unix sockets, and CTAPHID reports over them.

use std::collections::VecDeque;
use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use pqsk_client::report::{FIRST_PACKET, channel, is_readable, message_len};
use pqsk_client::secret::random;
use pqsk_ctap::{MAX_MESSAGE_LEN, Packet};
use rustix::io::FdFlags;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};

use super::{Host, Line};
use crate::Error;
use crate::error::cannot;

const MAX_CLIENTS: usize = 256;
/// A client that leaves its answers unread for this long is dropped, so that others are served.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// After this long, the start of a message goes to the key without its end, and times out there.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(1);

/// A socket that serves each client on a thread of its own, until it is dropped.
pub(crate) struct Listener {
    path: PathBuf,
    inode: u64,
    socket: UnixListener,
    /// `None` once the listener is dropped.
    clients: Arc<Mutex<Option<Vec<Weak<UnixStream>>>>>,
}

impl Listener {
    pub(crate) fn start(
        path: &Path,
        serve: impl Fn(Arc<UnixStream>) + Clone + Send + 'static,
    ) -> Result<Self, Error> {
        check_free(path)?;
        let socket = bind(path).map_err(cannot("listen on", path))?;
        let inode = path
            .symlink_metadata()
            .map_err(cannot("inspect", path))?
            .ino();
        let incoming = socket.try_clone().map_err(cannot("listen on", path))?;
        let clients = Arc::new(Mutex::new(Some(Vec::new())));
        let listener = Self {
            path: path.to_owned(),
            inode,
            socket,
            clients: clients.clone(),
        };

        thread::spawn(move || {
            for stream in incoming.incoming() {
                let mut guard = clients.lock().expect("no holder panics");
                let Some(clients) = guard.as_mut() else {
                    return;
                };
                clients.retain(|client| client.strong_count() > 0);
                match stream {
                    Ok(stream) if clients.len() < MAX_CLIENTS => {
                        let (stream, serve) = (Arc::new(stream), serve.clone());
                        clients.push(Arc::downgrade(&stream));
                        // Without a thread the client is dropped, like one past the limit.
                        let _ = thread::Builder::new().spawn(move || serve(stream));
                    }
                    Ok(_) => {}
                    // Out of descriptors: some client will leave.
                    Err(_) => {
                        drop(guard);
                        thread::sleep(Duration::from_millis(100));
                    }
                }
            }
        });
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let clients = self.clients.lock().expect("no holder panics").take();
        for client in clients.iter().flatten().filter_map(Weak::upgrade) {
            let _ = client.shutdown(Shutdown::Both);
        }
        // Wakes the accepting thread.
        let _ = net::shutdown(&self.socket, net::Shutdown::Both);
        if self
            .path
            .symlink_metadata()
            .is_ok_and(|file| file.ino() == self.inode)
        {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Checks that a socket at `path` would replace nothing but a dead one.
pub(crate) fn check_free(path: &Path) -> Result<(), Error> {
    if let Ok(existing) = path.symlink_metadata() {
        if !existing.file_type().is_socket() {
            let error = io::Error::other("a file that is not a socket is in the way");
            return Err(cannot("listen on", path)(error));
        }
        match UnixStream::connect(path) {
            Ok(_) => return Err(Error::InUse(path.to_owned())),
            // A key that was killed left it behind.
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
            Err(error) => return Err(cannot("replace", path)(error)),
        }
    }
    Ok(())
}

/// The socket is private before it listens, and listens before it appears under its name.
fn bind(path: &Path) -> io::Result<UnixListener> {
    let draft = path.with_file_name(format!(".{}", hex::encode(random::<3>())));
    let address = SocketAddrUnix::new(path).and_then(|_| SocketAddrUnix::new(&draft));
    let address =
        address.map_err(|_| io::Error::other("a socket's path has room for about 100 bytes"))?;
    let socket = net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    net::bind(&socket, &address)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o600))
        .and_then(|()| Ok(net::listen(&socket, MAX_CLIENTS as i32)?))
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))?;
    Ok(socket.into())
}

struct Client {
    stream: Arc<UnixStream>,
    gone: AtomicBool,
}

impl Host for Client {
    fn send(&self, packet: &Packet) {
        if (&*self.stream).write_all(packet).is_err() {
            let _ = self.stream.shutdown(Shutdown::Both);
        }
    }

    fn has_gone(&self) -> bool {
        self.gone.load(Ordering::SeqCst)
    }
}

/// Passes a client's reports to the key in whole messages, so that clients never interleave.
pub(crate) fn serve_reports(stream: Arc<UnixStream>, line: &Line) {
    let client = Arc::new(Client {
        stream,
        gone: AtomicBool::new(false),
    });
    let mut stream = &*client.stream;
    let mut connected = stream.set_write_timeout(Some(WRITE_TIMEOUT)).is_ok();
    let mut message = VecDeque::new();
    while connected {
        let mut packet = [0; 64];
        let stalled = !message.is_empty() && !is_readable(stream, MESSAGE_TIMEOUT).unwrap_or(true);
        if !stalled {
            if stream.read_exact(&mut packet).is_err() {
                break;
            }
            message.push_back(packet);
        }
        if stalled || !is_unfinished(&message) {
            connected = line.deliver(client.clone(), std::mem::take(&mut message));
        }
    }
    client.gone.store(true, Ordering::SeqCst);
    line.wake();
}

/// Whether the packets are the well-formed start of a longer message. All else is the key's to judge.
fn is_unfinished(message: &VecDeque<Packet>) -> bool {
    let (first, last) = (&message[0], &message[message.len() - 1]);
    let continuations = message.len() - 1;
    first[4] >= FIRST_PACKET
        && channel(last) == channel(first)
        && (continuations == 0 || usize::from(last[4]) == continuations - 1)
        && (57 + 59 * continuations + 1..=MAX_MESSAGE_LEN).contains(&message_len(first))
}
