//! Verifying the user with the login password or a fingerprint, through polkit's `pkcheck`.
//!
//! The desktop's agent asks, and PAM judges and counts the tries. The key sees only the verdict.

use std::process::{self, Child, Command, Stdio};

use pqsk_ctap::Answer;

use crate::Error;

/// As in `linux/org.pqsk.key.policy`.
const ACTION: &str = "org.pqsk.key.verify";
const MISSING: Error = Error::Polkit("pkcheck does not run; install polkit");

/// Finds out, without asking the user, whether polkit would demand proof.
///
/// polkit lets root do anything unasked, and a rule can do the same for others. That is permission,
/// but verifies nobody.
pub fn check_polkit() -> Result<(), Error> {
    let status = pkcheck().stderr(Stdio::null()).status();
    Err(Error::Polkit(match status.map_err(|_| MISSING)?.code() {
        Some(2) => return Ok(()),
        Some(0) => "it asks this user for no password, as with root",
        Some(1) => "one of its rules forbids org.pqsk.key.verify",
        _ => "it is not running, or lacks the action that `pqsk key setup` installs",
    }))
}

/// One request for proof, which is withdrawn when this is dropped.
pub(crate) struct Check(Child);

impl Check {
    pub(crate) fn start() -> Result<Self, Error> {
        check_polkit()?;
        let child = pkcheck().arg("--allow-user-interaction").spawn();
        child.map(Self).map_err(|_| MISSING)
    }

    pub(crate) fn answer(&mut self) -> Option<Answer> {
        match self.0.try_wait().transpose()? {
            Ok(status) if status.success() => Some(Answer::Approved),
            _ => Some(Answer::Denied),
        }
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn pkcheck() -> Command {
    // With 0 for the start time, polkit looks it up. Our own ID cannot be reused meanwhile.
    let subject = format!("{},0,{}", process::id(), rustix::process::getuid().as_raw());
    let mut command = Command::new("pkcheck");
    command.args(["--action-id", ACTION, "--process", &subject]);
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command
}
