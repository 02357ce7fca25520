//! The files of a run, and the lock that gives them one writer.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use troupe_common::config::Config;

use crate::tensorboard::EventFile;
use crate::{
    Checkpoint, Counters, FORMAT, MetricsFile, StoreError, cannot, check_format, write_atomically,
};

const FORMAT_FILE: &str = "troupe-format";
const LOCK: &str = "troupe.lock";
const ADDRESS: &str = "learner.json";
const CONFIG: &str = "config.toml";
const METRICS: &str = "metrics.jsonl";
const SCENES: &str = "steps-by-scene.json";
pub(crate) const EVALUATIONS: &str = "evaluations.jsonl";
const CHECKPOINTS: &str = "checkpoints";
const BEST: &str = "checkpoints/best.safetensors";

/// Where a run's learner listens. A killed learner leaves its own behind, hence the other fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub address: SocketAddr,
    pub pid: u32,
    pub run: String,
    /// Of the run directory, so that a copy of that does not lead to the original's learner.
    inode: u64,
}

impl Address {
    pub fn read(run_dir: &Path) -> Option<Self> {
        let address: Self = serde_json::from_slice(&fs::read(run_dir.join(ADDRESS)).ok()?).ok()?;
        (address.inode == fs::metadata(run_dir).ok()?.ino()).then_some(address)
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
        } else if let Some(file) = [CONFIG, METRICS, ADDRESS, SCENES, EVALUATIONS, BEST]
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

    /// A learner that listens everywhere is reached on loopback.
    pub fn publish_address(&self, mut address: SocketAddr, run: &str) -> Result<(), StoreError> {
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let inode = fs::metadata(&self.path).map_err(cannot("read", &self.path))?.ino();
        let json =
            serde_json::json!(Address { address, pid: std::process::id(), run: run.into(), inode });
        write_atomically(&self.path.join(ADDRESS), format!("{json}\n").as_bytes())
    }

    pub fn withdraw_address(&self) {
        let _ = fs::remove_file(self.path.join(ADDRESS));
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

    /// For a run that carries on from `counters`.
    pub fn open_metrics(&self, counters: &Counters) -> Result<MetricsFile, StoreError> {
        let events = EventFile::create(&self.path, counters)?;
        MetricsFile::open(self.path.join(METRICS), counters.update, events)
    }

    /// The newest whole checkpoint in a run directory, or the one that `path` names. It takes no
    /// lock and changes nothing, so the run may be training.
    pub fn peek(path: &Path) -> Result<Checkpoint, StoreError> {
        if path.is_file() && path.extension().is_some_and(|ending| ending == "safetensors") {
            return Checkpoint::read(path);
        } else if !path.join(FORMAT_FILE).exists() {
            return Err(StoreError::NotARun(path.to_owned()));
        }
        let mut first_damage = None;
        for file in checkpoint_paths(path)?.into_iter().rev() {
            match Checkpoint::read(&file) {
                Err(error @ StoreError::Damaged { .. }) => {
                    first_damage = first_damage.or(Some(error))
                }
                // A learner has pruned it, and so has saved a newer one.
                Err(StoreError::Io { .. }) if !file.exists() && !file.is_symlink() => {
                    return Self::peek(path);
                }
                result => {
                    first_damage
                        .inspect(|error| tracing::warn!("{error}; taking an earlier checkpoint"));
                    return result;
                }
            }
        }
        Err(first_damage.unwrap_or(StoreError::Untrained(path.to_owned())))
    }

    /// As [`Self::peek`], for the best checkpoint of a run directory.
    pub fn peek_best(path: &Path) -> Result<Checkpoint, StoreError> {
        match path.join(BEST) {
            best if best.exists() => Checkpoint::read(&best),
            _ if path.join(FORMAT_FILE).exists() => Err(StoreError::NoBest(path.to_owned())),
            _ => Err(StoreError::NotARun(path.to_owned())),
        }
    }

    /// The run directory that `path` is, or is a checkpoint in.
    pub fn around(path: &Path) -> Option<&Path> {
        path.ancestors().take(3).find(|folder| folder.join(FORMAT_FILE).exists())
    }

    /// A damaged one is set aside.
    pub fn best_checkpoint(&self) -> Result<Option<Checkpoint>, StoreError> {
        match Self::peek_best(&self.path) {
            Err(StoreError::NoBest(_)) => Ok(None),
            Err(error @ StoreError::Damaged { .. }) => {
                tracing::warn!("{error}; the next evaluation will be the best");
                set_aside(&self.path.join(BEST)).map(|()| None)
            }
            result => result.map(Some),
        }
    }

    pub fn save_best(&self, checkpoint: &Checkpoint) -> Result<(), StoreError> {
        checkpoint.write(&self.path.join(BEST))
    }

    /// Keeps the best checkpoint under another name, which it gives.
    pub fn retire_best(&self, best: &Checkpoint) -> Result<PathBuf, StoreError> {
        let (kept, path) = (self.keep_checkpoint(best)?, self.path.join(BEST));
        fs::remove_file(&path).map_err(cannot("remove", &path)).map(|()| kept)
    }

    /// The newest checkpoint that is whole, or `None` for a new run. Damaged ones that come after
    /// it are set aside, so that pruning does not count them.
    pub fn latest_checkpoint(&self) -> Result<Option<Checkpoint>, StoreError> {
        let mut damaged = Vec::new();
        for path in checkpoint_paths(&self.path)?.into_iter().rev() {
            match Checkpoint::read(&path) {
                Err(error @ StoreError::Damaged { .. }) => damaged.push((path, error)),
                result => {
                    let checkpoint = result?;
                    for (path, error) in damaged {
                        tracing::warn!("{error}; resuming from an earlier checkpoint");
                        set_aside(&path)?;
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

    /// Gives its path within the run. Older ones are removed only once it is safely on disk.
    pub fn save_checkpoint(&self, checkpoint: &Checkpoint) -> Result<PathBuf, StoreError> {
        let saved = self.write_checkpoint(checkpoint, "step")?;
        let keep = checkpoint.config.output.keep_checkpoints;
        let old = checkpoint_paths(&self.path)?.into_iter().rev().skip(keep);
        let is_unfinished =
            |name: &str| [".step-", ".kept-", ".best."].iter().any(|start| name.starts_with(start));
        let half_written = files(&self.path, |name| is_unfinished(name).then_some(0))?;
        old.chain(half_written)
            .try_for_each(|path| fs::remove_file(&path).map_err(cannot("remove", &path)))?;
        Ok(saved)
    }

    /// As [`Self::save_checkpoint`], under a name that is never pruned or resumed from.
    pub fn keep_checkpoint(&self, checkpoint: &Checkpoint) -> Result<PathBuf, StoreError> {
        self.write_checkpoint(checkpoint, "kept")
    }

    fn write_checkpoint(&self, checkpoint: &Checkpoint, kind: &str) -> Result<PathBuf, StoreError> {
        let name = format!("{CHECKPOINTS}/{kind}-{:012}.safetensors", checkpoint.counters.step);
        checkpoint.write(&self.path.join(&name)).map(|()| name.into())
    }
}

fn set_aside(path: &Path) -> Result<(), StoreError> {
    fs::rename(path, path.with_extension("damaged")).map_err(cannot("rename", path))
}

/// Oldest first. Files under other names are the user's.
fn checkpoint_paths(run_dir: &Path) -> Result<Vec<PathBuf>, StoreError> {
    files(run_dir, |name| name.strip_prefix("step-")?.strip_suffix(".safetensors")?.parse().ok())
}

/// The files in `checkpoints/` whose names have a rank, in its order.
fn files(run_dir: &Path, rank: impl Fn(&str) -> Option<u64>) -> Result<Vec<PathBuf>, StoreError> {
    let folder = run_dir.join(CHECKPOINTS);
    let mut ranked = Vec::new();
    for entry in fs::read_dir(&folder).map_err(cannot("list", &folder))? {
        let entry = entry.map_err(cannot("list", &folder))?;
        ranked.extend(entry.file_name().to_str().and_then(&rank).map(|rank| (rank, entry.path())));
    }
    ranked.sort();
    Ok(ranked.into_iter().map(|(_, path)| path).collect())
}

impl Drop for RunDir {
    fn drop(&mut self) {
        self.withdraw_address();
    }
}
