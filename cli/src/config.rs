//! From the `CONFIG` argument to a config.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use troupe_common::config::Config;

macro_rules! examples {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../examples/", $name, ".toml")))),*]
    };
}

/// Compiled in, so that a copy of the binaries runs them anywhere.
pub const EXAMPLES: &[(&str, &str)] = examples![
    "acrobot",
    "cartpole",
    "cartpole-continued",
    "cartpole-memory",
    "cartpole-vtrace",
    "halfcheetah",
    "minigrid-memory",
    "minigrid-pixels",
    "minigrid-resnet",
    "pendulum-memory",
    "pointnav",
    "pointnav-blind",
    "pointnav-depth",
    "repeat-previous",
    "taxi",
];

pub fn load(path: &Path, overrides: &[String]) -> Result<Config> {
    // A file wins over an example of the same name, but a run directory of that name does not.
    let example = EXAMPLES.iter().find(|(name, _)| Path::new(name) == path && !path.is_file());
    let (text, folder) = match example {
        Some((_, text)) => (text.to_string(), std::env::current_dir()?),
        None if path.try_exists().is_ok_and(|exists| !exists) => bail!(
            "there is no config file {}, and the built-in examples are {}",
            path.display(),
            Vec::from_iter(EXAMPLES.iter().map(|(name, _)| *name)).join(", ")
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

    let Config { env, network, .. } = &mut config;
    let mut paths = [&mut env.path, &mut network.encoder, &mut network.start_from];
    paths.iter_mut().flat_map(|path| path.as_mut()).for_each(|path| *path = folder.join(&path));
    if example.is_none() {
        paths[0].get_or_insert(folder);
    }
    let is_text = paths.into_iter().flatten().all(|folder| folder.to_str().is_some());
    ensure!(is_text, "the config's folder must have a name that is valid UTF-8");
    Ok(config)
}
