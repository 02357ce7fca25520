use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use troupe_cli::args::{Actor, Learner, Troupe};
use troupe_cli::{dataset, engine, launcher, process, status};

fn main() -> ExitCode {
    process::conclude(match Troupe::parse() {
        Troupe::Train(args) => launcher::train(&args),
        Troupe::Status(args) => status::show(&args),
        Troupe::Dataset(args) => dataset::run(args),
        Troupe::Check(_)
        | Troupe::Serve(_)
        | Troupe::Eval(_)
        | Troupe::Collect(_)
        | Troupe::Export(_) => engine::exec("troupe").map(|never| match never {}),
        Troupe::Completions { shell } => print_completions(shell),
    })
}

fn print_completions(shell: Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    for mut command in [Troupe::command(), Learner::command(), Actor::command()] {
        let name = command.get_name().to_owned();
        clap_complete::generate(shell, &mut command, name, &mut script);
    }
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
