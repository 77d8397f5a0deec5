//! The `pqsk` command: one module for each subcommand, which parses arguments and prints.

mod admin;
mod attest;
mod bench;
mod completions;
mod demo;
mod key;
mod manual;
mod params;
mod replay;
mod serve;
mod settings;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// A request makes hundreds of small allocations, and frees some of them on another thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(name = "pqsk", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Register, sign in and lose responses with a throwaway key and server
    Demo,
    /// Run the software key, or manage a key
    Key(key::Args),
    /// Run the relying party, with its page and JSON routes
    Serve(Box<serve::Args>),
    /// Manage the accounts in a server's database
    Admin(admin::Args),
    /// Issue attestation tickets, so that a site admits only your keys
    Attest(attest::Args),
    /// Run the Rust verifier on signatures from standard input, for `pqsk-kit replay`
    Replay(replay::Args),
    /// Time each suite on this machine
    Bench(bench::Args),
    /// Compare the sizes, work and risks of suites, or of parameters of your own
    Params(params::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the man pages to a folder
    Manual(manual::Args),
}

fn main() -> ExitCode {
    let result =
        settings::clean_environment(&Cli::command()).and_then(|()| match Cli::parse().command {
            Command::Demo => demo::run(),
            Command::Key(args) => key::run(args),
            Command::Serve(args) => serve::run(*args),
            Command::Admin(args) => admin::run(args),
            Command::Attest(args) => attest::run(args),
            Command::Replay(args) => replay::run(args),
            Command::Bench(args) => bench::run(args),
            Command::Params(args) => params::run(args),
            Command::Completions(args) => completions::run(args),
            Command::Manual(args) => manual::run(args),
        });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if reader_has_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            // The alternate form appends each cause.
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// `pqsk params | head` has not failed. Errors in printing come bare, whereas a broken pipe to a
/// key or a server is the cause of another error, and stays a failure.
fn reader_has_left(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next();
    outermost
        .and_then(|error| error.downcast_ref::<io::Error>())
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
