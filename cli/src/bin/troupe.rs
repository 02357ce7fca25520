use std::process::ExitCode;

use clap::Parser;
use troupe_cli::args::Troupe;
use troupe_cli::{launcher, process};

fn main() -> ExitCode {
    process::conclude(match Troupe::parse() {
        Troupe::Train(args) => launcher::train(&args),
    })
}
