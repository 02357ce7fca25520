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
    #[error("{} has no best checkpoint: a run keeps one when it is trained with `eval.every`", .0.display())]
    NoBest(PathBuf),
}

/// For `map_err`.
fn cannot(action: &'static str, path: &Path) -> impl FnOnce(std::io::Error) -> StoreError {
    move |error| StoreError::Io { action, path: path.to_owned(), error }
}

/// After a crash, `path` holds either its old contents or all of the new.
pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<(), StoreError> {
    let write = || {
        let mut file = atomic_write_file::AtomicWriteFile::open(path)?;
        file.write_all(contents)?;
        file.commit()
    };
    write().map_err(cannot("write", path))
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
