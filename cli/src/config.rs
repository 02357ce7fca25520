//! From the `CONFIG` argument to a config.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use troupe_common::config::Config;

/// Compiled in, so that a copy of the binaries runs them anywhere.
pub const EXAMPLES: [(&str, &str); 4] = [
    ("acrobot", include_str!("../../examples/acrobot.toml")),
    ("cartpole", include_str!("../../examples/cartpole.toml")),
    ("cartpole-memory", include_str!("../../examples/cartpole-memory.toml")),
    ("repeat-previous", include_str!("../../examples/repeat-previous.toml")),
];

pub fn load(path: &Path, overrides: &[String]) -> Result<Config> {
    // A file wins over an example of the same name, but a run directory of that name does not.
    let example = EXAMPLES.iter().find(|(name, _)| Path::new(name) == path && !path.is_file());
    let (text, folder) = match example {
        Some((_, text)) => (text.to_string(), std::env::current_dir()?),
        None if path.try_exists().is_ok_and(|exists| !exists) => bail!(
            "there is no config file {}, and the built-in examples are {}",
            path.display(),
            EXAMPLES.map(|(name, _)| name).join(", ")
        ),
        None => {
            let text = std::fs::read_to_string(path)
                .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
            let mut folder = std::path::absolute(path)?;
            folder.pop();
            (text, folder)
        }
    };
    let mut config = Config::parse(&text, overrides).with_context(|| path.display().to_string())?;

    config.env.path = match &config.env.path {
        Some(given) => Some(folder.join(given)),
        None => example.is_none().then_some(folder),
    };
    let is_text = config.env.path.iter().all(|folder| folder.to_str().is_some());
    ensure!(is_text, "the config's folder must have a name that is valid UTF-8");
    Ok(config)
}
