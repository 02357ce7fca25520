use std::process::ExitCode;

use clap::Parser;
use troupe_cli::{args, engine, process};

fn main() -> ExitCode {
    args::Learner::parse();
    let Err(error) = engine::exec("troupe-learner");
    process::conclude(Err(error))
}
