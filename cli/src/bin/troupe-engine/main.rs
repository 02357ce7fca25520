//! All that needs libtorch. `troupe`, `troupe-learner` and `troupe-actor` exec this under their own
//! names once they have found it.

mod check;
mod collect;
mod dataset;
mod eval;
mod export;
mod playing;
mod progress;
mod report;

use std::ffi::CString;
use std::panic::PanicHookInfo;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::Parser;
use indicatif::ProgressBar;
use tracing::Level;
use troupe_actor::{Ending, Interrupt};
use troupe_cli::process::{self, StopSignal};
use troupe_cli::{args, config, cores, engine};
use troupe_common::dial::Destination;
use troupe_common::token::{READ_TOKEN_VARIABLE, TOKEN_VARIABLE, Token};
use troupe_learner::{Access, ServeOptions, TlsFiles};
use troupe_policy::runtime;

use self::progress::Progress;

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
        Some("troupe") => match args::Troupe::parse() {
            args::Troupe::Serve(args) => serve(args),
            args::Troupe::Check(args) => check::run(args),
            args::Troupe::Eval(args) => eval::run(args),
            args::Troupe::Collect(args) => collect::run(args),
            args::Troupe::Export(args) => export::run(args),
            _ => bail!("start `troupe` instead of this program"),
        },
        _ => bail!("start `troupe`, `troupe-learner` or `troupe-actor` instead of this program"),
    }
}

fn learn(args: args::Learner) -> Result<ExitCode> {
    process::allow_all_descriptors();
    let stop = Arc::default();
    let signal = StopSignal::install(&stop)?;
    process::end_with_launcher(args.launcher)?;
    let mut progress = Progress::new(args.log);
    args.log.start(progress.bar.clone());
    let config = config::load(&args.run.config, &args.run.set)?;
    let options = troupe_learner::Options {
        threads: args.cores.or(config.fleet.learner_threads).unwrap_or_else(cores::half),
        config,
        run_dir: args.run.run_dir,
        listen: args.listen,
        access: access(args.tokens, args.tls)?,
        local_actors: args.local_actors,
        accepts_env_change: args.accept_env_change,
        abort: process::abort,
    };
    let summary = troupe_learner::run(&options, stop, &mut |board| progress.show(board));
    progress.finish();
    let summary = summary?;
    process::print_json(&summary)?;
    Ok(signal.exit_code().filter(|_| !summary.finished).unwrap_or(ExitCode::SUCCESS))
}

fn serve(args: args::Serve) -> Result<ExitCode> {
    process::allow_all_descriptors();
    let stop = Arc::default();
    StopSignal::install(&stop)?;
    args.log.start(ProgressBar::hidden());
    let options = ServeOptions {
        source: args.dir,
        listen: args.listen,
        access: access(args.tokens, args.tls)?,
        device: args.device,
        threads: args.cores,
    };
    troupe_learner::serve(&options, &stop, |address, board| {
        let step = board.metrics().step;
        tracing::info!(%address, step, "serving the policy of step {step} on {address}");
        process::print_json(&serde_json::json!({ "address": address, "step": step }))
    })?;
    Ok(ExitCode::SUCCESS)
}

fn access(tokens: args::Tokens, tls: args::Tls) -> Result<Access> {
    Ok(Access {
        token: Token::load(tokens.token_file.as_deref(), TOKEN_VARIABLE)?,
        read_token: Token::load(tokens.read_token_file.as_deref(), READ_TOKEN_VARIABLE)?,
        tls: tls.tls_cert.zip(tls.tls_key).map(|(certificate, key)| TlsFiles { certificate, key }),
    })
}

fn act(args: args::Actor) -> Result<ExitCode> {
    let interrupt = Interrupt::default();
    let signal = StopSignal::install(&interrupt.0)?;
    process::end_with_launcher(args.launcher)?;
    let is_local = args.launcher.is_some();
    // The learner shares this terminal, and says all that matters.
    let log_level = args.log.log_level.min(if is_local { Level::WARN } else { Level::INFO });
    args::Log { log_level, ..args.log }.start(ProgressBar::hidden());
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let options = troupe_actor::Options {
        learner: Destination {
            address: args.learner,
            token: Token::load(args.token_file.as_deref(), TOKEN_VARIABLE)?,
            authority: args.tls_ca,
        },
        patience: Duration::from_secs(args.give_up_after as u64),
        name: args.name.unwrap_or_else(|| format!("{host}/{}", std::process::id())),
        is_local,
        envs: args.envs,
        cores: args.cores.unwrap_or_else(cores::half),
        python: args.paths.python()?,
        device: args.device,
        env_devices: (args.env_devices)
            .map(|list| list.into_iter().filter(|device| !device.is_empty()).collect()),
        data_root: args.paths.data_root,
    };
    match (troupe_actor::run(&options, &interrupt)?, signal.exit_code()) {
        (_, Some(code)) => Ok(code),
        (Ending::Alone(cause), None) if args.rest_if_alone => {
            tracing::warn!("{cause}");
            Ok(ExitCode::SUCCESS)
        }
        (Ending::Alone(cause), None) => Err(anyhow!(cause)),
        // The learner shares this terminal, and one account is enough.
        (Ending::Failed(error), None) if !is_local => Err(error),
        _ => Ok(ExitCode::SUCCESS),
    }
}
