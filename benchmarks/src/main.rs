//! Prints the performance page. `update.sh` puts it in place, with its plots.

mod channel;
mod others;
mod peers;
mod sizes;
mod speed;

fn main() {
    let (speed, channel) = (speed::measure(), channel::measure());
    print!(
        include_str!("page.md"),
        processor = processor(),
        kernel = pq_sig::measure::Kernel::available().next().unwrap().name(),
        rounds = speed::ROUNDS,
        schemes = speed.schemes,
        kernels = speed.kernels,
        threads = speed.threads,
        backups = speed.backups,
        attesting = others::attesting(),
        forward_secure = others::forward_secure(),
        sizes = sizes::measure(),
        handshakes = channel.handshakes,
        batch = channel.batch,
    );
}

/// A Markdown table, from lines whose cells are divided by ` | `.
fn table(header: &str, rows: impl IntoIterator<Item = String>) -> String {
    let rule = vec!["---"; header.split(" | ").count()].join(" | ");
    let lines = [header.to_owned(), rule].into_iter().chain(rows);
    lines
        .map(|line| format!("| {line} |"))
        .collect::<Vec<_>>()
        .join("\n")
}

fn processor() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name| {
        Some(
            info.lines()
                .find(|line| line.starts_with(name))?
                .split_once(": ")?
                .1,
        )
    };
    match (field("model name"), field("cpu family")) {
        (Some(model), Some(family)) => format!("{model}, family {family}"),
        _ => std::env::consts::ARCH.into(),
    }
}
