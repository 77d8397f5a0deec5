//! The button: asking the user in a terminal or in a dialog.

use std::io::{self, BufRead, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{env, fs, thread};

use pqsk_ctap::{Action, Prompt};
use zeroize::Zeroizing;

use crate::bus::Line;
use crate::{Error, printable};

/// How the software key gets a touch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Touch {
    /// Ask in the terminal if the key is in its foreground, or else in a desktop dialog.
    #[default]
    Prompt,
    /// Approve every request. Any program that reaches the key can then use it unnoticed.
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reply {
    Accept,
    Deny,
    /// Time passes until the prompt expires.
    Timeout,
}

/// No method may block.
pub(crate) trait Button: Send {
    fn ask(&mut self, _question: &str) {}

    fn reply(&mut self) -> Option<Reply>;

    fn dismiss(&mut self) {}

    /// The flags that the key reports, which only the test controls change.
    fn flags(&mut self, honest: u8) -> u8 {
        honest
    }

    /// Tells the user something that needs no answer.
    fn tell(&mut self, notice: &str) {
        say(&format!("{notice}\n"));
    }
}

impl Touch {
    /// Fails if nobody could answer.
    pub(crate) fn check(self) -> Result<(), Error> {
        let can_ask =
            self == Self::Auto || has_terminal() || has_dialogs() || stdin_is_redirected();
        can_ask.then_some(()).ok_or(Error::NoPrompt)
    }

    pub(crate) fn button(self, line: Line) -> Box<dyn Button> {
        match self {
            Self::Auto => Box::new(Auto),
            Self::Prompt if !has_terminal() && has_dialogs() => Box::new(Dialog::default()),
            Self::Prompt => Box::new(Terminal::new(line)),
        }
    }
}

/// Words a prompt, such as `Sign in to example.com as "alice"`.
pub(crate) fn question(prompt: &Prompt<'_>) -> String {
    let site = prompt
        .site
        .map_or("a site that is not named".into(), |site| {
            shortened(site, 253)
        });
    let user = prompt
        .user
        .map(|user| format!(" as \"{}\"", shortened(user, 64)));
    let user = user.unwrap_or_default();
    match prompt.action {
        Action::Register if prompt.post_quantum => {
            format!("Register with {site}{user} (post-quantum)")
        }
        Action::Register => format!("Register with {site}{user} (not post-quantum)"),
        Action::RegisterOrSignIn => format!("Register with or sign in to {site}"),
        Action::SignIn => format!("Sign in to {site}{user}"),
        action => format!("Allow a program to {action}"),
    }
}

/// Keeps a long name from pushing the question out of sight.
fn shortened(name: &str, max_chars: usize) -> String {
    match name.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", printable(&name[..end])),
        None => printable(name),
    }
}

/// Unlike `eprint!`, this survives a closed terminal.
fn say(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

struct Auto;

impl Button for Auto {
    fn reply(&mut self) -> Option<Reply> {
        Some(Reply::Accept)
    }
}

/// Asks on standard error, and reads standard input.
struct Terminal(Arc<Mutex<Typed>>);

#[derive(Default)]
struct Typed {
    reply: Option<Reply>,
    ended: bool,
}

impl Terminal {
    fn new(line: Line) -> Self {
        let shared = Arc::<Mutex<Typed>>::default();
        let reader = Self(shared.clone());
        thread::spawn(move || {
            for text in io::stdin().lock().split(b'\n').map_while(Result::ok) {
                let yes = is_yes(&text);
                reader
                    .typed()
                    .reply
                    .get_or_insert(if yes { Reply::Accept } else { Reply::Deny });
                line.wake();
            }
            reader.typed().ended = true;
        });
        Self(shared)
    }

    fn typed(&self) -> MutexGuard<'_, Typed> {
        self.0.lock().expect("no holder panics")
    }
}

impl Button for Terminal {
    fn ask(&mut self, question: &str) {
        // What was typed before the question does not answer it.
        self.typed().reply = None;
        say(&format!("{question}? [y/N] "));
    }

    fn reply(&mut self) -> Option<Reply> {
        let typed = self.typed();
        typed.reply.or(typed.ended.then_some(Reply::Deny))
    }

    fn dismiss(&mut self) {
        let typed = self.typed();
        match (typed.reply, typed.ended) {
            (None, true) => say("denied, as standard input is closed\n"),
            (None, false) => say("withdrawn\n"),
            _ => {}
        }
    }
}

fn is_yes(line: &[u8]) -> bool {
    matches!(&line.trim_ascii().to_ascii_lowercase()[..], b"y" | b"yes")
}

/// Whether standard input is a terminal that we may read. A background job that tried would be
/// stopped. Only the controlling terminal has a foreground, and any other may be read freely.
pub fn has_terminal() -> bool {
    let foreground = rustix::termios::tcgetpgrp(io::stdin()).ok();
    io::stdin().is_terminal() && foreground.is_none_or(|group| group == rustix::process::getpgrp())
}

fn stdin_is_redirected() -> bool {
    let stdin = io::stdin().as_fd().try_clone_to_owned().map(fs::File::from);
    let kind = stdin
        .and_then(|file| file.metadata())
        .map(|metadata| metadata.file_type());
    kind.is_ok_and(|kind| kind.is_fifo() || kind.is_socket() || kind.is_file())
}

#[derive(Default)]
struct Dialog {
    question: Option<Window>,
    reply: Option<Reply>,
    notice: Option<Window>,
}

/// The dialog takes the focus, and in some versions Enter always presses its OK button. So only an
/// extra button approves, which zenity reports by printing its label.
const QUESTION: [&str; 4] = [
    "--question",
    "--ok-label=Deny",
    "--cancel-label=Close",
    "--extra-button=Allow",
];

/// A dialog that closes when it is dropped.
struct Window(Child);

impl Window {
    fn open(arguments: &[&str], text: &str) -> Option<Self> {
        let child = zenity()
            .args(arguments)
            .arg("--no-markup")
            .arg(format!("--text={text}"))
            // Otherwise these share their exit status with a failure to open the display.
            .envs([("ZENITY_CANCEL", "0"), ("ZENITY_ESC", "0")])
            .spawn();
        child
            .inspect_err(|error| say(&format!("cannot run zenity: {error}\n")))
            .ok()
            .map(Self)
    }

    /// What the user answered, once the dialog has closed.
    fn reply(&mut self) -> io::Result<Option<Reply>> {
        let Some(status) = self.0.try_wait()? else {
            return Ok(None);
        };
        let pressed = self.0.stdout.take().map(io::read_to_string).transpose()?;
        match pressed.as_deref().map(str::trim) {
            Some("Allow") => Ok(Some(Reply::Accept)),
            _ if status.success() => Ok(Some(Reply::Deny)),
            _ => Err(io::Error::other(format!("zenity ended with {status}"))),
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Button for Dialog {
    fn ask(&mut self, question: &str) {
        self.question = Window::open(&QUESTION, &format!("{question}?"));
        self.reply = None;
    }

    fn reply(&mut self) -> Option<Reply> {
        if self.reply.is_none() {
            // A dialog that fails is no refusal. Nobody was asked, so the prompt expires.
            let reply = self
                .question
                .as_mut()
                .map_or(Ok(Some(Reply::Timeout)), Window::reply);
            self.reply = reply.unwrap_or_else(|error| {
                say(&format!("cannot ask for a touch: {error}\n"));
                Some(Reply::Timeout)
            });
        }
        self.reply
    }

    fn dismiss(&mut self) {
        self.question = None;
    }

    fn tell(&mut self, notice: &str) {
        say(&format!("{notice}\n"));
        self.notice = Window::open(&["--warning"], notice);
    }
}

/// Asks for a store's passphrase in a desktop dialog. `None` if standard input is the place to
/// ask, if there is no desktop, or if the dialog is dismissed.
pub fn passphrase_dialog(question: &str) -> Option<Zeroizing<String>> {
    let arguments = ["--entry", "--hide-text", &format!("--text={question}")];
    if !is_unattended() {
        return None;
    }
    let output = zenity().args(arguments).output();
    let output = output.ok().filter(|output| output.status.success())?;
    let mut passphrase = Zeroizing::new(String::from_utf8(output.stdout).ok()?);
    passphrase.pop();
    Some(passphrase)
}

/// Shows an error until it is dismissed, if the desktop started this program and so nobody reads
/// its output. Returns whether it did.
pub fn error_dialog(message: &str) -> bool {
    let window = is_unattended().then(|| Window::open(&["--error", "--timeout=60"], message));
    window
        .flatten()
        .is_some_and(|mut window| window.0.wait().is_ok())
}

/// Whether a dialog is the only way to the user.
pub fn is_unattended() -> bool {
    !has_terminal() && !stdin_is_redirected() && has_dialogs()
}

/// Whether there is a desktop, and `zenity` to ask on it.
pub fn has_dialogs() -> bool {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    let path = env::var_os("PATH").unwrap_or_default();
    (is_set("WAYLAND_DISPLAY") || is_set("DISPLAY"))
        && env::split_paths(&path).any(|folder| folder.join("zenity").is_file())
}

fn zenity() -> Command {
    let mut command = Command::new("zenity");
    command
        .arg("--title=pqsk security key")
        // In any locale but one of UTF-8, zenity refuses a name that is not ASCII.
        .env("LC_ALL", "C.UTF-8")
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    command
}
