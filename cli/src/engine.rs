//! Becoming the binary that links libtorch.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::installation::{Torch, sibling};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
const OPEN_MP: [(&str, &str); 4] = [
    // By default libtorch's idle threads spin for milliseconds, on the very cores that the fused
    // kernels then need. That halves their speed.
    ("GOMP_SPINCOUNT", "3000"),
    // MKL waits for ever for any thread that it asked for and was not given.
    ("OMP_THREAD_LIMIT", "65536"),
    ("OMP_DYNAMIC", "false"),
    ("OMP_MAX_ACTIVE_LEVELS", "1"),
];
/// Prefixes the user's own value of each of those, on its way through to the engine.
const SAVED: &str = "TROUPE_SAVED_";
/// By default cuDNN keeps ten bits of each factor, and a GPU would then disagree with CPU actors.
/// It is read on first use, so it stays set.
const TF32: &str = "NVIDIA_TF32_OVERRIDE";

/// Replaces this process with the engine, which learns its role from `name`.
pub fn exec(name: &str) -> Result<Infallible> {
    let path = library_path()?;
    let mut command = Command::new(sibling("troupe-engine")?);
    command.arg0(name).args(std::env::args_os().skip(1));
    let open_mp = OPEN_MP.map(|(variable, value)| (variable, OsString::from(value)));
    for (variable, value) in open_mp.into_iter().chain([(LIBRARY_PATH, path)]) {
        let users = std::env::var_os(variable).unwrap_or_default();
        command.env(format!("{SAVED}{variable}"), users).env(variable, value);
    }
    if std::env::var_os(TF32).is_none() {
        command.env(TF32, "0");
    }
    Err(command.exec()).context("cannot start troupe-engine")
}

/// The value of `LD_LIBRARY_PATH` under which the engine is known to load.
pub fn library_path() -> Result<OsString> {
    let torch = Torch::find()?;
    let users = std::env::var_os(LIBRARY_PATH).unwrap_or_default();
    let mut path = OsString::from(torch.folder.join("lib"));
    if !users.is_empty() {
        path.extend([":".as_ref(), users.as_os_str()]);
    }
    // As `ldd` does: the loader lists what it would load, and runs nothing.
    let mut trace = Command::new(sibling("troupe-engine")?);
    let trace = trace.env(LIBRARY_PATH, &path).env("LD_TRACE_LOADED_OBJECTS", "1").output();
    let listing = trace.context("cannot start troupe-engine")?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    if let Some(missing) = listing.lines().find_map(|line| line.strip_suffix(" => not found")) {
        bail!(
            "the torch in {} needs {}, which is missing: {}",
            torch.folder.display(),
            missing.trim(),
            torch.remedy("--force-reinstall ")
        );
    }
    Ok(path)
}

/// Undoes [`exec`]'s changes to the environment, so that a simulator with its own torch is not given
/// this one. The libraries have read them already.
///
/// # Safety
///
/// No other thread may be using the environment.
#[allow(unsafe_code)]
pub unsafe fn restore_environment() {
    for variable in OPEN_MP.map(|(variable, _)| variable).into_iter().chain([LIBRARY_PATH]) {
        let saved = format!("{SAVED}{variable}");
        let Some(users) = std::env::var_os(&saved) else { continue };
        // SAFETY: the caller's promise.
        unsafe {
            std::env::remove_var(saved);
            if users.is_empty() {
                std::env::remove_var(variable)
            } else {
                std::env::set_var(variable, users)
            }
        }
    }
}
