//! `pqsk params`: what a suite or any parameter set costs at a loss rate.

mod plot;

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Context;
use pq_sig::{Estimate, Params, Suite};
use serde_json::{Map, Value, json};

#[derive(clap::Args)]
#[command(after_help = "With no suite and no parameters, it compares all the suites.")]
pub(crate) struct Args {
    /// The share of responses that are lost, such as 0.1 or 10%
    #[arg(long, value_name = "RATE", default_value = "10%", value_parser = loss_rate, allow_hyphen_values = true)]
    loss: f64,
    /// A suite, such as sdmss-128; repeat it to compare several
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    suite: Vec<Suite>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Draw signature size and signing work against the loss rate into this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(
        flatten,
        next_help_heading = "Parameters of your own (the others are sdmss-128-pure's)"
    )]
    custom: Option<Custom>,
}

#[derive(clap::Args)]
struct Custom {
    /// Bytes in a hash value: 16, 24 or 32
    #[arg(long, value_name = "BYTES", value_parser = hash_len)]
    n: Option<u8>,
    /// The shallow window has 2^HEIGHT leaves: 0 to 5
    #[arg(long, value_name = "HEIGHT")]
    shallow_height: Option<u8>,
    /// The deep window has 2^HEIGHT leaves: 1 to 10
    #[arg(long, value_name = "HEIGHT")]
    deep_height: Option<u8>,
    /// The Winternitz parameter: 16, 64 or 256
    #[arg(long, value_parser = log2_of_w)]
    w: Option<u8>,
    /// Another Winternitz parameter for the deep tier
    #[arg(long, value_name = "W", value_parser = log2_of_w)]
    deep_w: Option<u8>,
    /// Put ES256 and ML-DSA-44 behind the two windows
    #[arg(long)]
    backup: bool,
}

/// One figure: its name in JSON, its label, and its value.
type Figure = (&'static str, &'static str, Value);

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let suites = if args.suite.is_empty() && args.custom.is_none() {
        Suite::ALL
    } else {
        &args.suite
    };
    let mut sets: Vec<_> = suites
        .iter()
        .map(|suite| (suite.name(), suite.params()))
        .collect();
    if let Some(custom) = &args.custom {
        sets.push(("custom", custom.params()?));
    }
    if let Some(path) = &args.svg {
        std::fs::write(path, plot::svg(&sets)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }

    let columns: Vec<_> = sets
        .iter()
        .map(|&(name, params)| (name, figures(params, args.loss)))
        .collect();
    let mut out = stdout().lock();
    if args.json {
        let object = |figures: Vec<Figure>| {
            figures
                .into_iter()
                .map(|(key, _, value)| (key, value))
                .collect()
        };
        let sets = columns
            .into_iter()
            .map(|(name, figures)| (name.to_owned(), object(figures)));
        return Ok(writeln!(out, "{:#}", json!(sets.collect::<Map<_, _>>()))?);
    }

    write!(
        out,
        "{:30}",
        format!("At {}% loss", (args.loss * 1e10).round() / 1e8)
    )?;
    columns
        .iter()
        .try_for_each(|(name, _)| write!(out, "  {name:>9}"))?;
    for (row, (_, label, _)) in columns[0].1.iter().enumerate() {
        write!(out, "\n{label:30}")?;
        for (name, figures) in &columns {
            write!(
                out,
                "  {:>width$}",
                cell(&figures[row].2),
                width = name.len().max(9)
            )?;
        }
    }
    writeln!(
        out,
        "\n\nLosses are independent, and chances are for each sign-in. Work leaves out a backup's \
         ES256 and ML-DSA.\nSecurity is the thesis's classical bound for the two windows."
    )?;
    if args.custom.is_some() {
        writeln!(
            out,
            "`custom` is sdmss-128-pure with the parameters that you gave."
        )?;
    }
    Ok(())
}

impl Custom {
    fn params(&self) -> anyhow::Result<Params> {
        let shallow_w = self.w.unwrap_or(4);
        Ok(Params::from_bytes([
            1,
            self.n.unwrap_or(16),
            self.shallow_height.unwrap_or(3),
            self.deep_height.unwrap_or(7),
            shallow_w << 4 | self.deep_w.unwrap_or(shallow_w),
            self.backup.into(),
        ])?)
    }
}

fn estimate(params: Params, loss: f64) -> Estimate {
    Estimate::new(params, loss).expect("loss rates are checked when they are parsed")
}

fn figures(params: Params, loss: f64) -> Vec<Figure> {
    let cost = estimate(params, loss);
    // A chance too small for a float is still not the zero of a suite that cannot lock out.
    let chance = if loss > 0.0 {
        cost.exhaustion.max(f64::MIN_POSITIVE)
    } else {
        0.0
    };
    let [backup, lockout] = if params.has_backup() {
        [chance, 0.0]
    } else {
        [0.0, chance]
    };
    let tolerated = (!params.has_backup()).then_some(cost.losses_tolerated);
    vec![
        (
            "mean_signature_bytes",
            "Mean signature (bytes)",
            json!(cost.mean_bytes),
        ),
        (
            "worst_signature_bytes",
            "Worst signature (bytes)",
            json!(cost.worst_bytes),
        ),
        (
            "keygen_hashes",
            "Key generation (hashes)",
            json!(cost.keygen_hashes),
        ),
        (
            "sign_hashes",
            "Mean signing (hashes)",
            json!(cost.sign_hashes),
        ),
        (
            "verify_hashes",
            "Mean verifying (hashes)",
            json!(cost.verify_hashes),
        ),
        ("key_bytes", "Key must store (bytes)", json!(cost.key_bytes)),
        (
            "cache_bytes",
            "Key may cache (bytes)",
            json!(cost.cache_bytes),
        ),
        (
            "server_bytes",
            "Server stores (bytes)",
            json!(cost.record_bytes),
        ),
        (
            "window_losses",
            "Losses within the two windows",
            json!(cost.losses_tolerated),
        ),
        (
            "losses_tolerated",
            "Losses in a row tolerated",
            json!(tolerated),
        ),
        (
            "backup_chance",
            "Chance of needing the backup",
            json!(backup),
        ),
        ("lockout_chance", "Chance of lockout", json!(lockout)),
        (
            "security_bits",
            "Security (bits)",
            json!(cost.security_bits as u32),
        ),
    ]
}

fn cell(value: &Value) -> String {
    match value.as_f64() {
        None => "any".into(),
        Some(0.0) => "0".into(),
        Some(..1e-300) => "<1e-300".into(),
        Some(chance @ ..0.01) => format!("{chance:.1e}"),
        Some(chance @ ..1.0) => format!("{chance:.3}"),
        Some(mean) if value.is_f64() => format!("{mean:.1}"),
        Some(count) => count.to_string(),
    }
}

/// A fraction or a percentage, with a decimal point or comma.
fn loss_rate(text: &str) -> Result<f64, String> {
    let text = text.trim().replace(',', ".");
    let (number, scale) = text
        .strip_suffix('%')
        .map_or((&*text, 1.0), |number| (number.trim(), 100.0));
    let rate = number.parse::<f64>().ok().map(|number| number / scale);
    rate.filter(|rate| (0.0..1.0).contains(rate))
        .ok_or_else(|| "a loss rate is at least 0 and below 1, such as 0.1 or 10%".into())
}

fn hash_len(text: &str) -> Result<u8, &'static str> {
    let len = text
        .trim()
        .parse()
        .ok()
        .filter(|len| matches!(len, 16 | 24 | 32));
    len.ok_or("n is in bytes: 16, 24 or 32")
}

fn log2_of_w(text: &str) -> Result<u8, &'static str> {
    match text.trim() {
        "16" => Ok(4),
        "64" => Ok(6),
        "256" => Ok(8),
        _ => Err("w is 16, 64 or 256"),
    }
}
