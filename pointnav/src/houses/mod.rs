//! Generated houses, written as an ordinary dataset in Habitat's layout.

mod episodes;
mod furniture;
mod plan;
mod shapes;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use rand::SeedableRng;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::plan::Plan;
use crate::dataset::{SCENES_FOLDER, SPLIT};
use crate::navmesh::{self, NavMesh};
use crate::{Rng, files, mesh};

/// Within the dataset's folder.
pub const DATASET: &str = "data/datasets/pointnav/houses/v1/{split}/{split}.json.gz";
pub const SPLITS: [&str; 2] = ["train", "val"];
/// It must rise whenever a recipe would give other houses.
const REVISION: u32 = 1;
const MAX_HOUSES: usize = 100_000;
const MAX_EPISODES: usize = 100_000;
const MAX_ORNAMENTS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    pub seed: u32,
    /// Houses in each split.
    pub train: usize,
    pub val: usize,
    /// In each house.
    pub train_episodes: usize,
    pub val_episodes: usize,
    /// Vases of 2,048 triangles, in each house.
    pub ornaments: usize,
}

impl Default for Recipe {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Recipe {
    pub const DEFAULT: Self =
        Self { seed: 0, train: 384, val: 20, train_episodes: 200, val_episodes: 50, ornaments: 0 };

    /// `folder` must be new or empty. Nothing appears in it until all is written.
    pub fn write(&self, folder: &Path) -> Result<()> {
        self.check()?;
        let draft = folder.join(".draft");
        let write = || {
            fs::create_dir_all(folder)?;
            // Only a process that was killed leaves its draft.
            let is_free = folder.read_dir()?.all(|entry| entry.is_ok_and(|it| it.path() == draft));
            ensure!(is_free, "it is in use: choose a new or empty folder");
            if draft.exists() {
                fs::remove_dir_all(&draft)?;
            }
            self.write_splits(&draft)?;
            fs::rename(draft.join("data"), folder.join("data"))?;
            Ok(fs::remove_dir(&draft)?)
        };
        write().with_context(|| format!("cannot write houses into {}", folder.display()))
    }

    /// The dataset's folder in the user's cache. Of several processes, the first writes it.
    pub fn cached(&self) -> Result<PathBuf> {
        self.check()?;
        let folder = files::cached("houses", &serde_json::to_vec(&(REVISION, self))?)?;
        if folder.join("data").exists() {
            return Ok(folder);
        }
        let _lock = files::lock_beside(&folder)?;
        if !folder.join("data").exists() {
            tracing::info!("generating {} houses in {}", self.train + self.val, folder.display());
            self.write(&folder)?;
        }
        Ok(folder)
    }

    fn check(&self) -> Result<()> {
        for (name, value, range) in [
            ("train", self.train, 1..=MAX_HOUSES),
            ("val", self.val, 1..=MAX_HOUSES),
            ("train_episodes", self.train_episodes, 1..=MAX_EPISODES),
            ("val_episodes", self.val_episodes, 1..=MAX_EPISODES),
            ("ornaments", self.ornaments, 0..=MAX_ORNAMENTS),
        ] {
            let (least, most) = range.clone().into_inner();
            ensure!(range.contains(&value), "`{name}`: {value} is not between {least} and {most}");
        }
        Ok(())
    }

    fn write_splits(&self, root: &Path) -> Result<()> {
        fs::create_dir_all(root.join(SCENES_FOLDER).join("houses"))?;
        let splits = [(self.train, self.train_episodes), (self.val, self.val_episodes)];
        // Runs tell houses apart by their names.
        let series = if self.seed == 0 { String::new() } else { format!("-{}", self.seed) };
        // Not the global pool, which is the network's.
        let pool = rayon::ThreadPoolBuilder::new().build()?;
        for (side, split, (houses, episodes)) in itertools::izip!(0.., SPLITS, splits) {
            let main = root.join(DATASET.replace(SPLIT, split));
            let content = main.with_file_name("content");
            fs::create_dir_all(&content)?;
            write_episodes(&main, Vec::new())?;
            let write = |number: usize| {
                // No two houses have one seed, whatever their splits and their recipes' seeds.
                let seed = u64::from(self.seed) << 32 | side << 31 | number as u64;
                self.write_house(
                    root,
                    &content,
                    &format!("{split}{series}-{number:04}"),
                    seed,
                    episodes,
                )
            };
            pool.install(|| (0..houses).into_par_iter().try_for_each(write))?;
        }
        Ok(())
    }

    fn write_house(
        &self,
        root: &Path,
        content: &Path,
        name: &str,
        seed: u64,
        count: usize,
    ) -> Result<()> {
        let mut rng = Rng::seed_from_u64(seed);
        let plan = Plan::draw(&mut rng);
        let mut triangles = plan.triangles();
        triangles.extend(furniture::furnish(&plan, self.ornaments, &mut rng));
        let navmesh = navmesh::build(&triangles)?;
        let scene_id = format!("{SCENES_FOLDER}/houses/{name}.glb");
        fs::write(root.join(&scene_id), mesh::encode(&triangles)?)?;
        fs::write(root.join(&scene_id).with_extension("navmesh"), &navmesh)?;

        let drawn = episodes::draw(&NavMesh::parse(&navmesh)?, count, &mut rng)?;
        let records = drawn.into_iter().enumerate().map(|(id, (episode, distance))| {
            let mut record = json!(episode);
            record["episode_id"] = id.to_string().into();
            record["scene_id"] = scene_id.as_str().into();
            record["info"] = json!({ "geodesic_distance": distance });
            record
        });
        write_episodes(&content.join(format!("{name}.json.gz")), records.collect())
    }
}

fn write_episodes(path: &Path, episodes: Vec<Value>) -> Result<()> {
    let mut file = GzEncoder::new(File::create(path)?, Compression::fast());
    file.write_all(&serde_json::to_vec(&json!({ "episodes": episodes }))?)?;
    Ok(file.try_finish()?)
}
