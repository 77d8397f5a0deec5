//! A load generator: whole sign-ins with real signatures, over HTTP, against `pqsk serve`.
//!
//! It starts servers on loopback for each binary, database and size. Each database holds as many
//! sd-MSS accounts as ES256 ones. Every round gives each of them and each algorithm one short turn,
//! so that whatever else the machine is doing falls on all alike. It reads `/proc`, so it runs only
//! on Linux.

mod application;
mod audit;
mod client;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/it/key.rs"]
mod key;
mod seed;
mod server;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use pqsk_rp::Algorithm;

use application::Application;
use audit::Log;
use client::Client;
use key::SD_MSS;
use seed::{Database, User};
use server::{Server, cpu_time, postgres_cpu_time};

const ALGORITHMS: [Algorithm; 2] = [SD_MSS, Algorithm::Es256];
/// The origin that the servers are told they have. Nothing connects to it.
const ORIGIN: &str = "http://localhost";

/// Measures sign-ins a second, latency, CPU time and memory of `pqsk serve`.
#[derive(Parser)]
struct Options {
    /// A pqsk binary; repeat it to compare several [default: the one built with this program]
    #[arg(long)]
    pqsk: Vec<PathBuf>,
    /// How many servers share each database
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=8))]
    replicas: u32,
    /// Afterwards, begin this many sign-ins while one user's waits to be finished
    #[arg(long, value_name = "STARTS")]
    flood: Option<u32>,
    /// Record sign-ins as events, and add a server that seals them. Its log is verified after the
    /// round that warms up, and at the end
    #[arg(long, conflicts_with = "replicas")]
    audit: bool,
    /// Also measure whole OpenID Connect flows for users with a session, for each kind of ID token
    #[arg(long)]
    oidc: bool,
    /// Also measure the gate's check of a session
    #[arg(long)]
    gate: bool,
    /// How many keys each account holds
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=20))]
    keys: u8,
    /// A PostgreSQL database in which to make and drop schemas; without it, only SQLite is measured
    #[arg(long, env = "PQSK_TEST_POSTGRES", hide_env_values = true)]
    postgres: Option<String>,
    /// How many credentials each database holds
    #[arg(long, value_delimiter = ',', default_value = "10000,100000", value_parser = value_parser!(u32).range(200..=1_000_000))]
    credentials: Vec<u32>,
    /// How many clients sign in at once, each as fast as it can
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u32).range(1..=100))]
    clients: u32,
    /// How many rounds are measured, after one to warm up
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// How long one turn lasts
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u64).range(100..=10_000))]
    turn_ms: u64,
    /// Passed by `cargo bench`. Without it, as under `cargo test --all-targets`, nothing runs
    #[arg(long, hide = true)]
    bench: bool,
}

/// One database and its servers, with the keys and what has been measured for each algorithm.
struct Target {
    /// The first columns of its rows in the report.
    label: String,
    servers: Vec<Server>,
    log: Option<Log>,
    database: Database,
    users: [Vec<User>; 2],
    visits: Vec<(String, Visit)>,
    /// Of the sign-ins, and then of the visits.
    tallies: [Tally; 6],
}

/// What a client does with a session.
enum Visit {
    Gate,
    Application(Application),
}

#[derive(Default)]
struct Tally {
    latencies: Vec<Duration>,
    elapsed: Duration,
    /// Of the servers, PostgreSQL and the clients.
    cpu: [Duration; 3],
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    if !options.bench {
        return Ok(());
    }
    if options.pqsk.is_empty() {
        options.pqsk = vec![std::env::current_exe()?.with_file_name("../pqsk")];
    }
    for pqsk in &options.pqsk {
        let path = pqsk.display();
        ensure!(
            pqsk.is_file(),
            "{path} is missing: run `cargo build --release` first"
        );
    }

    let largest = options
        .credentials
        .iter()
        .max()
        .context("no size was given")?;
    let users = ALGORITHMS.map(|algorithm| seed::users(algorithm, largest / 2));
    let secret = tempfile::NamedTempFile::new()?;
    std::fs::write(&secret, hex::encode(rand::random::<[u8; 32]>()))?;
    let mut targets = Vec::new();
    for postgres in [None]
        .into_iter()
        .chain(options.postgres.as_deref().map(Some))
    {
        for &credentials in &options.credentials {
            let sealing = [false].into_iter().chain(options.audit.then_some(true));
            let binaries = |seals| (1..).zip(&options.pqsk).map(move |binary| (binary, seals));
            for ((binary, pqsk), seals) in sealing.flat_map(binaries) {
                let database = Database::create(postgres)?;
                eprintln!("filling {} with {credentials} credentials", database.name());
                let users = (users.each_ref()).map(|all| all[..credentials as usize / 2].to_vec());
                database.fill(users.iter().flatten(), options.keys)?;
                let log = seals
                    .then(|| Log::start(pqsk, database.url()))
                    .transpose()?;
                let mut flags = Vec::from_iter(options.audit.then(|| "--audit-sign-ins".into()));
                flags.extend(
                    log.iter()
                        .flat_map(|log| ["--audit-key".into(), log.key().into()]),
                );
                let mut visits = Vec::from_iter(options.gate.then(|| ("gate".into(), Visit::Gate)));
                if options.oidc {
                    flags.extend(["--secret-file".into(), secret.path().into()]);
                    for algorithm in application::ALGORITHMS {
                        let application = Application::add(pqsk, database.url(), algorithm)?;
                        visits.push((
                            format!("OpenID Connect, {algorithm}"),
                            Visit::Application(application),
                        ));
                    }
                }
                let servers =
                    (0..options.replicas).map(|_| Server::start(pqsk, database.url(), &flags));
                let sealed = if seals { ", sealing" } else { "" };
                targets.push(Target {
                    label: format!("{binary}{sealed} | {} | {credentials}", database.name()),
                    servers: servers.collect::<Result<_>>()?,
                    log,
                    database,
                    users,
                    visits,
                    tallies: Default::default(),
                });
            }
        }
    }

    eprintln!("signing in");
    let load_before = load_average()?;
    for round in 0..=options.rounds {
        for target in &mut targets {
            // Each algorithm goes first in every other round.
            for index in [round as usize % 2, 1 - round as usize % 2] {
                turn(
                    &target.servers,
                    &mut target.users[index],
                    None,
                    &mut target.tallies[index],
                    &options,
                )?;
            }
            for ((_, visit), tally) in target.visits.iter().zip(&mut target.tallies[2..]) {
                let (servers, users) = (&target.servers, &mut target.users[0]);
                turn(servers, users, Some(visit), tally, &options)?;
            }
            if round == 0 {
                target.tallies = Default::default();
            }
            if let Some(log) = &target.log
                && [0, options.rounds].contains(&round)
            {
                log.verify(&target.label)?;
            }
        }
    }
    report(&mut targets)?;
    println!(
        "\nLoad average: {load_before} before, {} after.",
        load_average()?
    );
    if let Some(starts) = options.flood {
        for target in &mut targets {
            flood(target, starts, options.clients)?;
        }
    }
    Ok(())
}

/// Signs in users picked at random until the turn is over. No two clients share a user.
/// With a visit, each client signs in beforehand, and then makes that again and again.
fn turn(
    servers: &[Server],
    users: &mut [User],
    visit: Option<&Visit>,
    tally: &mut Tally,
    options: &Options,
) -> Result<()> {
    let cpu = || -> Result<[Duration; 3]> {
        let servers = servers.iter().map(Server::cpu_time).sum::<Result<_>>()?;
        Ok([servers, postgres_cpu_time()?, cpu_time(std::process::id())?])
    };
    let mut shares = Vec::new();
    for share in users.chunks_mut(users.len().div_ceil(options.clients as usize)) {
        let mut client = Client::new(servers);
        if visit.is_some() {
            client.sign_in(&mut share[rand::random_range(..share.len())])?;
        }
        shares.push((client, share));
    }
    let (before, started) = (cpu()?, Instant::now());
    let client = |(mut client, users): (Client, &mut [User])| -> Result<Vec<Duration>> {
        let mut latencies = Vec::new();
        while started.elapsed() < Duration::from_millis(options.turn_ms) {
            latencies.push(match visit {
                Some(Visit::Gate) => client.pass_gate()?,
                Some(Visit::Application(application)) => application.flow(&mut client)?,
                None => client.sign_in(&mut users[rand::random_range(..users.len())])?,
            });
        }
        Ok(latencies)
    };
    std::thread::scope(|scope| -> Result<()> {
        let clients: Vec<_> = shares
            .into_iter()
            .map(|share| scope.spawn(|| client(share)))
            .collect();
        for client in clients {
            tally
                .latencies
                .extend(client.join().expect("a client panicked")?);
        }
        Ok(())
    })?;
    tally.elapsed += started.elapsed();
    for ((total, after), before) in tally.cpu.iter_mut().zip(cpu()?).zip(before) {
        *total += after.saturating_sub(before);
    }
    Ok(())
}

/// Begins many sign-ins for names that have no account, and then finishes one that began before.
fn flood(target: &mut Target, starts: u32, clients: u32) -> Result<()> {
    let (servers, user) = (&target.servers, &mut target.users[0][0]);
    let challenge = Client::new(servers).start(&user.name)?;
    let (before, started) = (target.database.size()?, Instant::now());
    let client = |first: u32| -> Result<()> {
        let mut client = Client::new(servers);
        let mut numbers = (first..starts).step_by(clients as usize);
        numbers.try_for_each(|number| client.start(&format!("nobody{number}")).map(drop))
    };
    std::thread::scope(|scope| {
        let clients = Vec::from_iter((0..clients).map(|first| scope.spawn(move || client(first))));
        (clients.into_iter()).try_for_each(|client| client.join().expect("a client panicked"))
    })?;
    let (seconds, after) = (started.elapsed().as_secs(), target.database.size()?);
    let outcome = Client::new(servers).finish(user, &challenge);
    println!(
        "{}: {starts} starts took {seconds} s. The database went from {before} to {after} bytes. The waiting user {}.",
        target.label,
        outcome.map_or_else(
            |error| format!("was refused: {error}"),
            |_| "signed in".into()
        ),
    );
    Ok(())
}

fn report(targets: &mut [Target]) -> Result<()> {
    println!(
        "| Binary | Database | Credentials | Algorithm | Sign-ins | A second | p50, ms | p99, ms | Server CPU, µs | PostgreSQL CPU, µs | Client CPU, µs | Peak memory, MB |"
    );
    println!("{}|", "|---".repeat(12));
    for target in targets {
        let visits = target.visits.iter().map(|(name, _)| name.clone());
        let rows = ALGORITHMS.iter().map(Algorithm::to_string).chain(visits);
        for (algorithm, tally) in rows.zip(&mut target.tallies) {
            tally.latencies.sort_unstable();
            let count = tally.latencies.len();
            ensure!(count > 0, "no sign-in began within a turn");
            let percentile =
                |p: usize| tally.latencies[(count * p).div_ceil(100) - 1].as_secs_f64() * 1e3;
            let [server, postgres, client] = tally.cpu.map(|cpu| cpu.as_micros() / count as u128);
            println!(
                "| {} | {algorithm} | {count} | {:.0} | {:.1} | {:.1} | {server} | {postgres} | {client} | {:.0} |",
                target.label,
                count as f64 / tally.elapsed.as_secs_f64(),
                percentile(50),
                percentile(99),
                target.servers[0].peak_memory()? as f64 / 1e6,
            );
        }
    }
    Ok(())
}

fn load_average() -> Result<String> {
    let averages = std::fs::read_to_string("/proc/loadavg")?;
    Ok(averages.split(' ').next().unwrap_or_default().to_owned())
}
