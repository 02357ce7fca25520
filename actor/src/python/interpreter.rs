//! Which Python runs the envs when the user names none.

use std::path::PathBuf;
use std::process::{Command, Stdio};

const HAS_GYM: &str =
    "import importlib.util as u; raise SystemExit(not any(map(u.find_spec, ['gymnasium', 'gym'])))";

/// The `python3` on `PATH` if it has Gymnasium or Gym, as an activated environment would. Otherwise
/// the one that Troupe was built beside, which has what the examples need.
pub fn default_interpreter() -> PathBuf {
    let own = PathBuf::from(env!("TROUPE_VENV_PYTHON"));
    let probe = Command::new("python3").args(["-c", HAS_GYM]).stdin(Stdio::null()).output();
    if probe.is_ok_and(|probe| probe.status.success()) || !own.exists() {
        "python3".into()
    } else {
        own
    }
}
