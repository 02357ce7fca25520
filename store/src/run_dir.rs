//! The files of a run, and the lock that gives them one writer.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use troupe_common::config::Config;

use crate::{Checkpoint, FORMAT, MetricsFile, StoreError, cannot, check_format, write_atomically};

const FORMAT_FILE: &str = "troupe-format";
const LOCK: &str = "troupe.lock";
const ADDRESS: &str = "learner.json";
const CONFIG: &str = "config.toml";
const METRICS: &str = "metrics.jsonl";
const SCENES: &str = "steps-by-scene.json";
const CHECKPOINTS: &str = "checkpoints";

/// Where a run's learner listens. A killed learner leaves its own behind, hence the pid.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub address: SocketAddr,
    pub pid: u32,
}

impl Address {
    pub fn read(run_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(run_dir.join(ADDRESS)).ok()?).ok()
    }
}

pub struct RunDir {
    path: PathBuf,
    /// The kernel releases it however the process ends.
    _lock: File,
}

impl RunDir {
    /// Creates the directory if need be, and locks it.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let marker = path.join(FORMAT_FILE);
        if marker.exists() {
            check_format(&marker, &fs::read_to_string(&marker).map_err(cannot("read", &marker))?)?;
        } else if let Some(file) = [CONFIG, METRICS, ADDRESS, SCENES]
            .map(|name| path.join(name))
            .into_iter()
            .find(|file| file.exists())
        {
            return Err(StoreError::Foreign(file));
        }
        fs::create_dir_all(path).map_err(cannot("create the run directory", path))?;

        let lock_path = path.join(LOCK);
        let lock = File::create(&lock_path).map_err(cannot("write in", path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => cannot("lock", &lock_path)(error),
            TryLockError::WouldBlock => StoreError::Locked {
                path: path.to_owned(),
                holder: Address::read(path)
                    .map_or(String::new(), |holder| format!(" (pid {})", holder.pid)),
            },
        })?;
        if !marker.exists() {
            write_atomically(&marker, format!("{FORMAT}\n").as_bytes())?;
        }
        let checkpoints = path.join(CHECKPOINTS);
        fs::create_dir_all(&checkpoints).map_err(cannot("create", &checkpoints))?;
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    pub fn publish_address(&self, address: SocketAddr) -> Result<(), StoreError> {
        let json = serde_json::json!(Address { address, pid: std::process::id() });
        write_atomically(&self.path.join(ADDRESS), format!("{json}\n").as_bytes())
    }

    pub fn write_config(&self, config: &Config) -> Result<(), StoreError> {
        write_atomically(&self.path.join(CONFIG), config.to_toml().as_bytes())
    }

    pub fn write_steps_by_scene(&self, steps: &BTreeMap<String, u64>) -> Result<(), StoreError> {
        let text = format!("{:#}\n", serde_json::json!(steps));
        write_atomically(&self.path.join(SCENES), text.as_bytes())
    }

    /// Changes whenever the run makes progress. It needs no lock.
    pub fn metrics_bytes(path: &Path) -> u64 {
        fs::metadata(path.join(METRICS)).map_or(0, |file| file.len())
    }

    /// For a run that carries on after `update`.
    pub fn open_metrics(&self, update: u64) -> Result<MetricsFile, StoreError> {
        MetricsFile::open(self.path.join(METRICS), update)
    }

    /// The newest checkpoint that is whole, or `None` for a new run. Damaged ones that come after
    /// it are set aside, so that pruning does not count them.
    pub fn latest_checkpoint(&self) -> Result<Option<Checkpoint>, StoreError> {
        let mut damaged = Vec::new();
        for path in self.checkpoint_paths()?.into_iter().rev() {
            match Checkpoint::read(&path) {
                Err(error @ StoreError::Damaged { .. }) => damaged.push((path, error)),
                result => {
                    let checkpoint = result?;
                    for (path, error) in damaged {
                        tracing::warn!("{error}; resuming from an earlier checkpoint");
                        fs::rename(&path, path.with_extension("damaged"))
                            .map_err(cannot("rename", &path))?;
                    }
                    return Ok(Some(checkpoint));
                }
            }
        }
        let has_metrics = Self::metrics_bytes(&self.path) > 0;
        match damaged.into_iter().next() {
            Some((_, error)) => Err(error),
            None if has_metrics => Err(StoreError::NoCheckpoint(self.path.clone())),
            None => Ok(None),
        }
    }

    /// Older ones are removed only once the new one is safely on disk.
    pub fn save_checkpoint(&self, checkpoint: &Checkpoint) -> Result<(), StoreError> {
        let name = format!("step-{:012}.safetensors", checkpoint.counters.step);
        checkpoint.write(&self.path.join(CHECKPOINTS).join(name))?;
        let old = self
            .checkpoint_paths()?
            .into_iter()
            .rev()
            .skip(checkpoint.config.output.keep_checkpoints);
        let half_written = self.files(|name| name.starts_with(".step-").then_some(0))?;
        old.chain(half_written)
            .try_for_each(|path| fs::remove_file(&path).map_err(cannot("remove", &path)))
    }

    /// Oldest first. Files under other names are the user's.
    fn checkpoint_paths(&self) -> Result<Vec<PathBuf>, StoreError> {
        self.files(|name| name.strip_prefix("step-")?.strip_suffix(".safetensors")?.parse().ok())
    }

    /// The files in `checkpoints/` whose names have a rank, in its order.
    fn files(&self, rank: impl Fn(&str) -> Option<u64>) -> Result<Vec<PathBuf>, StoreError> {
        let folder = self.path.join(CHECKPOINTS);
        let mut ranked = Vec::new();
        for entry in fs::read_dir(&folder).map_err(cannot("list", &folder))? {
            let entry = entry.map_err(cannot("list", &folder))?;
            ranked.extend(
                entry.file_name().to_str().and_then(&rank).map(|rank| (rank, entry.path())),
            );
        }
        ranked.sort();
        Ok(ranked.into_iter().map(|(_, path)| path).collect())
    }
}

impl Drop for RunDir {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.path.join(ADDRESS));
    }
}
