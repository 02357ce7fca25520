//! Signals, exit codes, and last words.

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use rustix::process::{self, Resource, Rlimit, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use troupe_common::wire::printable_json;

/// Catches the signals of terminals and schedulers, so that a process can end in good order.
pub struct StopSignal(Arc<AtomicUsize>);

impl StopSignal {
    /// Any of them also sets `flag`.
    pub fn install(flag: &Arc<AtomicBool>) -> Result<Self> {
        let received = Arc::new(AtomicUsize::new(0));
        let hang_up = Some(SIGHUP).filter(|&signal| !is_ignored(signal));
        for signal in [SIGINT, SIGTERM, SIGUSR1].into_iter().chain(hang_up) {
            signal_hook::flag::register_usize(signal, received.clone(), signal as usize)?;
            signal_hook::flag::register(signal, flag.clone())?;
        }
        // Caught, a limit on file size is an error like a full disk, and not a silent death.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        Ok(Self(received))
    }

    /// What a shell reports for a process that the signal ended, if one has come.
    pub fn exit_code(&self) -> Option<ExitCode> {
        let signal = self.0.load(Ordering::SeqCst);
        (signal != 0).then(|| ExitCode::from(128 + signal as u8))
    }
}

/// As `nohup` arranges.
#[allow(unsafe_code)]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}

/// Fails without running libtorch's exit handlers, which are unsafe while other threads compute.
pub fn abort(error: anyhow::Error) -> ! {
    conclude(Err(error));
    signal_hook::low_level::exit(1)
}

/// The usual soft limit of 1,024 is less than a large fleet needs, or many envs' long episodes.
pub fn allow_all_descriptors() {
    let Rlimit { maximum, .. } = process::getrlimit(Resource::Nofile);
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Has the kernel send SIGTERM when what started this process dies, even by SIGKILL.
pub fn end_with_launcher(launcher: Option<u32>) -> Result<()> {
    if let Some(pid) = launcher {
        process::set_parent_process_death_signal(Some(Signal::TERM))?;
        ensure!(std::os::unix::process::parent_id() == pid, "what started this has already ended");
    }
    Ok(())
}

/// A command's result, as one line on stdout.
pub fn print_json(result: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", printable_json(&serde_json::to_string(result)?))?)
}

/// Prints an error as one message with its causes, and never a backtrace.
pub fn conclude(result: Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        crate::log::fatal(format!("{error:#}").trim_end());
        ExitCode::FAILURE
    })
}
