//! Measures, and rewrites the marked blocks of the performance page. The rest is left as it is.

mod channel;
mod others;
mod peers;
mod sizes;
mod speed;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.md");

fn main() -> std::io::Result<()> {
    let (speed, channel) = (speed::measure(), channel::measure());
    let kernel = pq_sig::measure::Kernel::available().next().unwrap().name();
    let method = format!(
        "One core of this processor: {}, with the {kernel} kernel. Each figure is the median of {} rounds.",
        processor(),
        speed::ROUNDS
    );
    let blocks = [
        ("method", method),
        ("schemes", speed.schemes),
        ("backups", speed.backups),
        ("kernels", speed.kernels),
        ("attesting", others::attesting()),
        ("forward security", others::forward_secure()),
        ("sizes", sizes::measure()),
        (
            "handshakes",
            format!("{}\n\n{}", channel.handshakes, channel.batch),
        ),
    ];
    let mut page = std::fs::read_to_string(PAGE)?;
    for (name, block) in blocks {
        let opening = format!("<!-- measured: {name} -->");
        let lacking = format!("the page needs `{opening}`, and `<!-- end -->` after it");
        let start = page.find(&opening).expect(&lacking) + opening.len();
        let len = page[start..].find("<!-- end -->").expect(&lacking);
        page.replace_range(start..start + len, &format!("\n\n{block}\n\n"));
    }
    std::fs::write(PAGE, page)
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
