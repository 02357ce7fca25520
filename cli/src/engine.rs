//! Finding libtorch, and becoming the binary that links it.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The release that tch binds.
const TORCH_VERSION: &str = "2.11";
/// Names the `torch` package's folder, where that is not the one that Troupe was built against.
const TORCH_VARIABLE: &str = "TROUPE_TORCH";
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// By default libtorch's idle OpenMP threads spin for milliseconds, on the very cores that the fused
/// kernels then need. That halves their speed.
const SPIN_COUNT: (&str, &str) = ("GOMP_SPINCOUNT", "3000");
/// Prefixes the user's own value of each of those two, on its way through to the engine.
const SAVED: &str = "TROUPE_SAVED_";
/// By default cuDNN keeps ten bits of each factor, and a GPU would then disagree with CPU actors.
/// It is read on first use, so it stays set.
const TF32: &str = "NVIDIA_TF32_OVERRIDE";

/// The folder of torch's shared libraries.
pub fn find_libtorch() -> Result<PathBuf> {
    let torch =
        std::env::var_os(TORCH_VARIABLE).map_or(PathBuf::from(env!("LIBTORCH")), PathBuf::from);
    let advice = format!(
        "run `make setup`, or set {TORCH_VARIABLE} to the folder of a torch {TORCH_VERSION} package"
    );
    let source = std::fs::read_to_string(torch.join("version.py")).ok();
    let version = (source.as_deref())
        .and_then(|source| source.split("__version__ = ").nth(1)?.split(['\'', '"']).nth(1))
        .filter(|_| torch.join("lib/libtorch_cpu.so").exists())
        .with_context(|| format!("there is no torch in {}: {advice}", torch.display()))?;
    ensure!(
        version.starts_with(&format!("{TORCH_VERSION}.")),
        "{} is torch {version}: {advice}",
        torch.display()
    );
    Ok(std::path::absolute(torch.join("lib"))?)
}

/// Another of Troupe's binaries, which are kept side by side.
pub fn sibling(name: &str) -> Result<PathBuf> {
    let path =
        std::env::current_exe().context("cannot tell where this program is")?.with_file_name(name);
    ensure!(
        path.exists(),
        "{} is missing: Troupe's four binaries belong in one folder",
        path.display()
    );
    Ok(path)
}

/// Replaces this process with the engine, which learns its role from `name`.
pub fn exec(name: &str) -> Result<Infallible> {
    let users = std::env::var_os(LIBRARY_PATH).unwrap_or_default();
    let mut path = OsString::from(find_libtorch()?);
    if !users.is_empty() {
        path.extend([":".as_ref(), users.as_os_str()]);
    }
    let mut command = Command::new(sibling("troupe-engine")?);
    command.arg0(name).args(std::env::args_os().skip(1));
    for (variable, value) in [(LIBRARY_PATH, path), (SPIN_COUNT.0, SPIN_COUNT.1.into())] {
        let users = std::env::var_os(variable).unwrap_or_default();
        command.env(format!("{SAVED}{variable}"), users).env(variable, value);
    }
    if std::env::var_os(TF32).is_none() {
        command.env(TF32, "0");
    }
    Err(command.exec()).context("cannot start troupe-engine")
}

/// Undoes [`exec`]'s changes to the environment, so that a simulator with its own torch is not given
/// this one. The libraries have read them already.
///
/// # Safety
///
/// No other thread may be using the environment.
#[allow(unsafe_code)]
pub unsafe fn restore_environment() {
    for variable in [LIBRARY_PATH, SPIN_COUNT.0] {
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
