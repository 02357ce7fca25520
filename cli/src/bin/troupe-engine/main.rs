//! The learner and the actor themselves. `troupe-learner` and `troupe-actor` exec this under their
//! own names once they have found libtorch.

mod terminal;

use std::ffi::CString;
use std::io::Write;
use std::panic::PanicHookInfo;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::Parser;
use tracing::Level;
use troupe_actor::{Destination, Ending, Interrupt};
use troupe_cli::process::{self, StopSignal};
use troupe_cli::{args, config, cores, engine};
use troupe_common::token::{READ_TOKEN_VARIABLE, TOKEN_VARIABLE, Token};
use troupe_learner::{Access, TlsFiles};
use troupe_policy::runtime;

use self::terminal::Progress;

fn main() -> ExitCode {
    // SAFETY: this program has yet to start a thread.
    #[allow(unsafe_code)]
    unsafe {
        engine::restore_environment();
    }
    std::panic::set_hook(Box::new(end_with_cause));
    process::conclude(take_role())
}

/// libtorch's failures, such as running out of memory, arrive as panics. No thread's work can be
/// done without, so a panic in any ends the process.
fn end_with_cause(panic: &PanicHookInfo) {
    let message = runtime::without_backtrace(panic.payload_as_str().unwrap_or_default());
    let error = match message.split_once("Torch(\"") {
        Some((_, cause)) => anyhow!("libtorch failed: {cause}"),
        None => anyhow!("Troupe has a bug: {panic}"),
    };
    process::abort(error)
}

fn take_role() -> Result<ExitCode> {
    let role = std::env::args_os().next().unwrap_or_default();
    // For `ps` and `top`.
    rustix::thread::set_name(&CString::new(role.as_encoded_bytes())?)?;
    match role.to_str() {
        Some("troupe-learner") => learn(args::Learner::parse()),
        Some("troupe-actor") => act(args::Actor::parse()),
        _ => bail!("start `troupe`, `troupe-learner` or `troupe-actor` instead of this program"),
    }
}

fn learn(args: args::Learner) -> Result<ExitCode> {
    let stop = Arc::default();
    let signal = StopSignal::install(&stop)?;
    process::end_with_launcher(args.launcher)?;
    let config = config::load(&args.run)?;
    let mut progress = Progress::new(&config);
    terminal::start_log(Level::INFO, progress.bar());
    let options = troupe_learner::Options {
        threads: args.cores.or(config.fleet.learner_threads).unwrap_or_else(cores::half),
        config,
        run_dir: args.run.run_dir,
        listen: args.listen,
        access: Access {
            token: Token::load(args.tokens.token_file.as_deref(), TOKEN_VARIABLE)?,
            read_token: Token::load(args.tokens.read_token_file.as_deref(), READ_TOKEN_VARIABLE)?,
            tls: args
                .tls_cert
                .zip(args.tls_key)
                .map(|(certificate, key)| TlsFiles { certificate, key }),
        },
        local_actors: args.local_actors,
        accepts_env_change: args.accept_env_change,
        abort: process::abort,
    };
    let summary = troupe_learner::run(&options, stop, &mut |metrics| progress.show(metrics));
    progress.finish();
    let summary = summary?;
    writeln!(std::io::stdout(), "{}", serde_json::to_string(&summary)?)?;
    Ok(signal.exit_code().filter(|_| !summary.finished).unwrap_or(ExitCode::SUCCESS))
}

fn act(args: args::Actor) -> Result<ExitCode> {
    let interrupt = Interrupt::default();
    let signal = StopSignal::install(&interrupt.0)?;
    process::end_with_launcher(args.launcher)?;
    let is_local = args.launcher.is_some();
    terminal::start_log(
        if is_local { Level::WARN } else { Level::INFO },
        indicatif::ProgressBar::hidden(),
    );
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let options = troupe_actor::Options {
        learner: Destination {
            address: args.learner,
            token: Token::load(args.token_file.as_deref(), TOKEN_VARIABLE)?,
            authority: args.tls_ca,
            patience: Duration::from_secs(args.give_up_after as u64),
        },
        name: args.name.unwrap_or_else(|| format!("{host}/{}", std::process::id())),
        is_local,
        envs: args.envs,
        cores: args.cores.unwrap_or_else(cores::half),
        python: args.paths.python,
        device: args.device,
        env_devices: (args.env_devices)
            .map(|list| list.into_iter().filter(|device| !device.is_empty()).collect()),
        data_root: args.paths.data_root,
    };
    match (troupe_actor::run(&options, &interrupt)?, signal.exit_code()) {
        (_, Some(code)) => Ok(code),
        // The learner shares this terminal, and one account is enough.
        (Ending::Failed(error), None) if !is_local => Err(error),
        _ => Ok(ExitCode::SUCCESS),
    }
}
