//! PointNav's `env.kwargs`. `docs/pointnav.md` describes them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use troupe_common::config::TRAINING_SPLIT;
use troupe_pointnav::dataset::{SCENES_FOLDER, SPLIT, Split};
use troupe_pointnav::houses::{self, Recipe};
use troupe_pointnav::task::Rules;

use super::sensors::Sensor;

/// A frame of this side is the largest leaf.
const MAX_DEPTH_SIDE: usize = 4096;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A path with [`SPLIT`] in it. Without one, `houses` are generated.
    dataset: Option<String>,
    scenes_dir: Option<PathBuf>,
    houses: Option<Recipe>,
    pub split: String,
    pub sensors: BTreeSet<Sensor>,
    /// Height and width.
    pub depth_size: [usize; 2],
    sliding: bool,
    max_steps: u64,
    success_distance: f32,
    pub scene_steps: u64,
    pub cache_megabytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        let Rules { sliding, max_steps, success_distance } = Rules::default();
        Self {
            dataset: None,
            scenes_dir: None,
            houses: None,
            split: TRAINING_SPLIT.to_owned(),
            sensors: [Sensor::Pointgoal].into(),
            depth_size: [64, 64],
            sliding,
            max_steps,
            success_distance,
            scene_steps: 10_000,
            cache_megabytes: 512,
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        ensure!(!self.sensors.is_empty(), "`env.kwargs.sensors` is empty");
        ensure!(
            self.depth_size.iter().all(|side| (1..=MAX_DEPTH_SIDE).contains(side)),
            "`env.kwargs.depth_size`: each side must be 1 to {MAX_DEPTH_SIDE}"
        );
        ensure!(self.max_steps > 0, "`env.kwargs.max_steps` must be over 0");
        ensure!(self.success_distance > 0.0, "`env.kwargs.success_distance` must be over 0");
        match self.dataset {
            Some(_) => {
                ensure!(self.houses.is_none(), "set `env.kwargs.dataset` or `houses`, not both")
            }
            None => ensure!(self.scenes_dir.is_none(), "`env.kwargs.scenes_dir` needs a `dataset`"),
        }
        Ok(())
    }

    pub fn rules(&self) -> Rules {
        let Self { sliding, max_steps, success_distance, .. } = *self;
        Rules { sliding, max_steps, success_distance }
    }

    /// Relative paths start from `root`.
    pub fn open_split(&self, root: &Path, split: &str) -> Result<Split> {
        let (root, dataset) = match &self.dataset {
            Some(dataset) => (root.to_owned(), dataset.as_str()),
            None => {
                let known = houses::SPLITS;
                ensure!(known.contains(&split), "generated houses have only the splits {known:?}");
                let recipe = self.houses.unwrap_or_default();
                (recipe.cached().context("`env.kwargs.houses`")?, houses::DATASET)
            }
        };
        // Or an evaluation would pass the training episodes off as another split's.
        ensure!(
            dataset.contains(SPLIT) || split == TRAINING_SPLIT,
            "there is no split {split:?}, but only {TRAINING_SPLIT:?}, as `env.kwargs.dataset` has \
             no {SPLIT} in it"
        );
        let path = root.join(dataset.replace(SPLIT, split));
        let folder = dataset.split(SPLIT).next().unwrap_or(dataset).rsplit_once('/');
        ensure!(
            folder.is_none_or(|(folder, _)| root.join(folder).exists()),
            "there is no {}: `--data-root` must name the folder that this path starts from",
            path.display()
        );
        let scenes_dir = self.scenes_dir.as_deref().unwrap_or(Path::new(SCENES_FOLDER));
        Split::open(path, root.join(scenes_dir))
    }
}
