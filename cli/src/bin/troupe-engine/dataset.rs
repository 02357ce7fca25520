//! Trajectories as a folder of `.npy` files. `docs/collecting.md` describes it.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};
use troupe_actor::collector::{Column, Trajectory};
use troupe_common::space::DType;
use troupe_common::spaces::Spaces;
use troupe_common::wire::printable_json;
use troupe_store::{NpyFile, write_atomically};

const FORMAT: u32 = 1;
/// In the order of [`Dataset::add`].
const ABOUT_TRAJECTORIES: [(&str, DType); 4] = [
    ("trajectory_end_idx", DType::Int64),
    ("trajectory_is_whole", DType::Bool),
    ("trajectory_env", DType::Int64),
    ("trajectory_scene", DType::Int64),
];
/// Of a file's name, well within any file system's limit.
const MAX_STEM_CHARACTERS: usize = 50;

pub struct Dataset {
    folder: PathBuf,
    /// Each array's file, by its name.
    files: Map<String, Value>,
    by_step: Vec<NpyFile>,
    by_trajectory: Vec<NpyFile>,
    steps: u64,
    trajectories: u64,
    episodes: u64,
}

impl Dataset {
    pub fn create(folder: &Path, spaces: &Spaces) -> Result<Self> {
        let (mut files, mut stems) = (Map::new(), HashSet::new());
        let mut create = |Column { name, dtype, shape }| {
            // A Dict's keys may hold anything, and a file's name may not.
            let plain = |c: char| if c.is_alphanumeric() || "._-[]".contains(c) { c } else { '_' };
            let mut stem: String = name.chars().map(plain).take(MAX_STEM_CHARACTERS).collect();
            if !stems.insert(stem.to_lowercase()) {
                stem = format!("{stem}~{}", files.len());
            }
            files.insert(name, format!("{stem}.npy").into());
            NpyFile::create(&folder.join(format!("{stem}.npy")), dtype, &shape)
        };
        let columns = Column::all(spaces);
        let leaves = columns[..spaces.observation().leaves().len()].iter();
        let finals =
            leaves.map(|leaf| Column { name: format!("final_{}", leaf.name), ..leaf.clone() });
        let about = ABOUT_TRAJECTORIES.map(|(name, dtype)| Column {
            name: name.into(),
            dtype,
            shape: Vec::new(),
        });
        let by_trajectory =
            about.into_iter().chain(finals).map(&mut create).collect::<Result<_, _>>()?;
        let by_step = columns.into_iter().map(create).collect::<Result<_, _>>()?;
        Ok(Self {
            folder: folder.into(),
            files,
            by_step,
            by_trajectory,
            steps: 0,
            trajectories: 0,
            episodes: 0,
        })
    }

    pub fn add(&mut self, trajectory: &Trajectory) -> Result<()> {
        for (column, file) in self.by_step.iter_mut().enumerate() {
            file.append(|file| trajectory.copy_column(column, file))?;
        }
        let about: [&[u8]; 4] = [
            &(self.steps + trajectory.steps - 1).to_le_bytes(),
            &[trajectory.is_whole_episode().into()],
            &(trajectory.env as i64).to_le_bytes(),
            &trajectory.scene.map_or(-1, i64::from).to_le_bytes(),
        ];
        let row = about.into_iter().chain(trajectory.final_observation.iter().map(Vec::as_slice));
        for (file, bytes) in self.by_trajectory.iter_mut().zip(row) {
            file.append(|file| file.write_all(bytes))?;
        }
        self.steps += trajectory.steps;
        self.trajectories += 1;
        self.episodes += u64::from(trajectory.is_whole_episode());
        Ok(())
    }

    /// The manifest comes last, and holds `about` too. Gives the totals.
    pub fn finish(self, mut about: Value, is_complete: bool) -> Result<Value> {
        let Self { folder, files, by_step, by_trajectory, steps, trajectories, episodes } = self;
        by_step.into_iter().try_for_each(|file| file.finish(steps))?;
        by_trajectory.into_iter().try_for_each(|file| file.finish(trajectories))?;
        let mut totals =
            json!({ "steps": steps, "trajectories": trajectories, "episodes": episodes });
        for (key, value) in totals.as_object().into_iter().flatten() {
            about[key] = value.clone();
        }
        about["troupe_collection_format"] = FORMAT.into();
        about["is_complete"] = is_complete.into();
        about["arrays"] = files.into();
        write_atomically(
            &folder.join("manifest.json"),
            printable_json(&format!("{about:#}\n")).as_bytes(),
        )?;
        totals["folder"] = folder.to_string_lossy().into();
        Ok(totals)
    }
}
