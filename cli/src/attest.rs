//! `pqsk attest`: issuing attestation tickets. Other commands read its files through this module.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use pq_sig::ticket::{self, Bundle, Issuer, MAX_KEYS, Scheme, TICKETS_PER_KEY};
use pqsk_client::secret::random;
use zeroize::Zeroizing;

const ISSUER_FILE: &str = "issuer";
/// More than any issuer or key's file.
const MAX_FILE_LEN: usize = 4096;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make an issuer for one site, and a secret file of 8 tickets for each of its keys
    Init(Init),
}

#[derive(clap::Args)]
struct Init {
    /// The folder to write to
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The RP ID of the one site that the tickets attest to, such as example.com
    #[arg(long, value_name = "DOMAIN", value_parser = rp_id)]
    rp_id: String,
    /// How many keys to make files for, at most 512. None can be added later
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_KEYS)))]
    keys: u32,
    /// How a ticket signs
    #[arg(long, value_enum, default_value = "hash", ignore_case = true)]
    scheme: SchemeName,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SchemeName {
    /// Post-quantum, for the software key and the board
    Hash,
    /// Not post-quantum, and for the software key alone. Its statements are 180 bytes, not 2,308
    Bilinear,
}

pub(crate) fn run(
    Args {
        command: Command::Init(init),
    }: Args,
) -> Result<()> {
    let Init {
        folder,
        rp_id,
        keys,
        scheme,
    } = init;
    let scheme = match scheme {
        SchemeName::Hash => Scheme::Hash,
        SchemeName::Bilinear => Scheme::Bilinear,
    };
    let public = folder.join(ISSUER_FILE);
    ensure!(
        !public.exists(),
        "{} already holds an issuer, which is never overwritten; name another folder",
        folder.display()
    );
    let (issuer, bundles) = ticket::issue(scheme, &rp_id, keys, &Zeroizing::new(random()))?;

    let path = |key: u32| folder.join(format!("key-{key:03}.tickets"));
    let secrets = bundles
        .iter()
        .map(|bundle| (path(bundle.key()), bundle.as_bytes(), 0o600));
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    write_all(secrets.chain([(public.clone(), issuer.as_bytes(), 0o644)]))?;

    let (public, first, last) = (public.display(), path(0), keys - 1);
    Ok(writeln!(
        io::stdout(),
        "Made issuer {issuer} for {rp_id}, with {TICKETS_PER_KEY} tickets each for the key numbers 0 to {last}.\n\
         The keys' files are secret. Install each on one key, and note who gets which number:\n  \
         pqsk key provision {}\n\
         The issuer is public. Keep it, and give it to the server:\n  \
         pqsk serve --ticket-issuer {public}",
        first.display()
    )?)
}

/// Reads the public file of an issuer.
pub(crate) fn read_issuer(path: &Path) -> Result<Issuer> {
    let bytes = read(path)?;
    if Bundle::from_bytes(&bytes).is_ok() {
        bail!(
            "{} holds a key's secret tickets; name the public file `{ISSUER_FILE}` instead",
            path.display()
        );
    }
    Issuer::from_bytes(&bytes).with_context(|| {
        format!(
            "{} is damaged, or is not an issuer from `pqsk attest init`",
            path.display()
        )
    })
}

/// Reads one key's file, and checks all of it that can be checked.
pub(crate) fn read_bundle(path: &Path) -> Result<Bundle> {
    let (bytes, name) = (read(path)?, path.display());
    if Issuer::from_bytes(&bytes).is_ok() {
        bail!("{name} is the public issuer; name one key's file, such as key-000.tickets");
    }
    let bundle = Bundle::from_bytes(&bytes).with_context(|| {
        format!("{name} is damaged, or is not a key's file from `pqsk attest init`")
    })?;
    // The hash scheme's anchor does not cover the site, so only the original shows damage there.
    if let Ok(original) = read_issuer(&path.with_file_name(ISSUER_FILE)) {
        let copy = bundle.issuer();
        ensure!(
            original == *copy || original.anchor() != copy.anchor(),
            "{name} or the `{ISSUER_FILE}` beside it is damaged: they name different sites"
        );
    }
    Ok(bundle)
}

fn read(path: &Path) -> Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_FILE_LEN + 1));
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() <= MAX_FILE_LEN,
        "{} is over {MAX_FILE_LEN} bytes long, so it is not from `pqsk attest init`",
        path.display()
    );
    Ok(bytes)
}

/// Makes all of `files`, each with its content and mode, or else leaves none.
fn write_all<'a>(mut files: impl Iterator<Item = (PathBuf, &'a [u8], u32)>) -> Result<()> {
    let mut made = Vec::new();
    let result = files.try_for_each(|(path, bytes, mode)| {
        let created = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&path);
        let written = created.and_then(|mut file| {
            made.push(path.clone());
            file.write_all(bytes)?;
            file.sync_all()
        });
        written.with_context(|| format!("cannot write {}", path.display()))
    });
    if result.is_err() {
        // The first failure is the one to report.
        made.iter().for_each(|path| drop(fs::remove_file(path)));
    }
    result
}

/// Browsers hash the RP ID in lower case and in ASCII, and tickets for any other spelling are lost.
fn rp_id(text: &str) -> Result<String> {
    match url::Host::parse(text.trim()) {
        Ok(url::Host::Domain(domain)) if domain.split('.').all(is_label) => Ok(domain),
        Ok(url::Host::Ipv4(_) | url::Host::Ipv6(_)) => {
            bail!("WebAuthn needs a domain, not an IP address")
        }
        _ => bail!(
            "an RP ID is a bare domain such as example.com, without https://, a port, a path or a final dot"
        ),
    }
}

fn is_label(label: &str) -> bool {
    !label.is_empty()
        && label
            .bytes()
            .all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
}
