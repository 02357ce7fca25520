use std::process::ExitCode;

use clap::Parser;
use troupe_cli::{args, engine, process};

fn main() -> ExitCode {
    args::Actor::parse();
    let Err(error) = engine::exec("troupe-actor");
    process::conclude(Err(error))
}
