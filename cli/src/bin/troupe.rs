use std::process::ExitCode;

use clap::Parser;
use troupe_cli::args::Troupe;
use troupe_cli::{engine, launcher, process, status};

fn main() -> ExitCode {
    process::conclude(match Troupe::parse() {
        Troupe::Train(args) => launcher::train(&args),
        Troupe::Status(args) => status::show(&args),
        Troupe::Serve(_) => engine::exec("troupe").map(|never| match never {}),
    })
}
