//! Run directories, which `docs/run-directory.md` describes, and the other files that Troupe writes.
//! Nothing here knows of gRPC or envs.

mod animation;
mod checkpoint;
mod counters;
mod metrics;
mod npy;
mod run_dir;
mod scalars;
mod tensorboard;

use std::io::Write;
use std::path::{Path, PathBuf};

pub use animation::Animation;
pub use atomic_write_file::AtomicWriteFile as WholeFile;
pub use checkpoint::{Checkpoint, POLICY_PREFIX};
pub use counters::{Counters, Evaluation, SceneResults, ScheduleAnchor};
pub use metrics::{Metrics, MetricsFile, UpdateMetrics};
pub use npy::NpyFile;
pub use run_dir::{Address, RunDir};
pub use scalars::Scalar;

/// Of the directory and of each checkpoint. A release reads every earlier one.
pub const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {}: {error}", path.display())]
    Io { action: &'static str, path: PathBuf, error: std::io::Error },
    #[error("{} is locked by a running learner{holder}: stop it, or choose another `--run-dir`", path.display())]
    Locked { path: PathBuf, holder: String },
    #[error("{} is not part of a Troupe run, and would be overwritten: choose another `--run-dir`", .0.display())]
    Foreign(PathBuf),
    #[error("{} has format {found}, and this release reads up to {FORMAT}: upgrade Troupe", path.display())]
    TooNew { path: PathBuf, found: u32 },
    #[error("{} is damaged: {problem}", path.display())]
    Damaged { path: PathBuf, problem: String },
    #[error("{} has metrics but no checkpoint to resume from: restore one, or choose another `--run-dir`", .0.display())]
    NoCheckpoint(PathBuf),
    #[error("{} is not a Troupe run directory, or a .safetensors checkpoint", .0.display())]
    NotARun(PathBuf),
    #[error("{} has no checkpoint: its run has yet to make an update", .0.display())]
    Untrained(PathBuf),
    #[error("{} has no best checkpoint: a run keeps one once an evaluation at `eval.every` has given its `eval.measure`", .0.display())]
    NoBest(PathBuf),
}

/// For `map_err`.
fn cannot(action: &'static str, path: &Path) -> impl FnOnce(std::io::Error) -> StoreError {
    move |error| StoreError::Io { action, path: path.to_owned(), error }
}

/// Until the file is committed, and after any crash, `path` holds what it held before.
pub fn open_whole(path: &Path) -> Result<WholeFile, StoreError> {
    let open = || {
        // Committing replaces whatever is there, which must not be a link, a pipe or a device.
        let target = if path.is_symlink() { path.canonicalize()? } else { path.to_owned() };
        match target.exists() && !target.is_file() {
            true => Err(std::io::Error::other("it is not an ordinary file")),
            false => WholeFile::open(target),
        }
    };
    open().map_err(cannot("write", path))
}

pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<(), StoreError> {
    let mut file = open_whole(path)?;
    file.write_all(contents).and_then(|()| file.commit()).map_err(cannot("write", path))
}

fn check_format(path: &Path, text: &str) -> Result<(), StoreError> {
    match text.trim().parse() {
        Ok(1..=FORMAT) => Ok(()),
        Ok(found) if found > FORMAT => Err(StoreError::TooNew { path: path.to_owned(), found }),
        _ => Err(StoreError::Damaged {
            path: path.to_owned(),
            problem: "it has no format number".to_owned(),
        }),
    }
}
