//! Which Python runs the envs when the user names none.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use troupe_common::config::EnvConfig;

/// The working folder is left out, as it is in a host.
const HAS_ANY: &str = "import sys; sys.path = list(filter(None, sys.path)); import importlib.util as u; \
     sys.exit(not any(map(u.find_spec, sys.argv[1:])))";

/// The `python3` on `PATH` if it has Gymnasium, as an activated environment would; a factory may do
/// with Gym. Otherwise the one that Troupe was built beside, which has what the examples need.
pub fn default_interpreter(env: &EnvConfig) -> PathBuf {
    let own = PathBuf::from(option_env!("TROUPE_VENV_PYTHON").unwrap_or_default());
    let probe = (Command::new("python3").args(["-c", HAS_ANY, "gymnasium"]))
        .args(env.factory.is_some().then_some("gym"))
        .stdin(Stdio::null())
        .output();
    if probe.is_ok_and(|probe| probe.status.success()) || !own.exists() {
        "python3".into()
    } else {
        own
    }
}
