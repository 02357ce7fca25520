//! One split of a dataset: which scenes it has, and each one's episodes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use glam::{Quat, Vec3};
use serde::{Deserialize, Serialize};

use crate::{files, mesh};

pub const SPLIT: &str = "{split}";
/// Where Habitat keeps meshes. An episode's `scene_id` may begin with it.
pub const SCENES_FOLDER: &str = "data/scene_datasets";
const CONTENT: &str = "{data_path}/content/{scene}.json.gz";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Episode {
    pub start_position: Vec3,
    pub start_rotation: Quat,
    /// Never empty. The sensor points at the first, and the nearest counts.
    pub goals: Vec<Goal>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Goal {
    pub position: Vec3,
}

#[derive(Deserialize)]
struct File {
    episodes: Vec<Record>,
    content_scenes_path: Option<String>,
}

#[derive(Deserialize)]
struct Record {
    scene_id: String,
    start_position: Vec3,
    start_rotation: Quat,
    goals: Vec<Goal>,
}

/// A scene's episodes, as the files give them.
#[derive(Clone, Default)]
pub struct Listing {
    /// Absent while there are no episodes.
    pub mesh: Option<PathBuf>,
    /// The scene's content file, if it has one.
    pub content: Option<PathBuf>,
    pub episodes: Vec<Episode>,
}

pub struct Split {
    /// Of the main file.
    pub path: PathBuf,
    scenes_folder: PathBuf,
    /// With the main file's episodes alone.
    entries: BTreeMap<String, Listing>,
}

impl Split {
    /// It reads the main file, and only lists the `content` folder.
    pub fn open(path: PathBuf, scenes_folder: PathBuf) -> Result<Self> {
        ensure!(
            !path.is_dir(),
            "{} is a folder: name its `{SPLIT}/{SPLIT}.json.gz`",
            path.display()
        );
        let File { episodes, content_scenes_path } = files::load_json(&path)?;
        let mut entries = BTreeMap::<String, Listing>::new();
        for (place, record) in episodes.into_iter().enumerate() {
            let stem = Path::new(&record.scene_id).file_stem().unwrap_or_default();
            let entry = entries.entry(scene_name(&stem.to_string_lossy())).or_default();
            entry.add(record, &scenes_folder).with_context(|| locate(&path, place))?;
        }
        let template = content_scenes_path.as_deref().unwrap_or(CONTENT);
        for (name, content) in list_content(&path, template)? {
            entries.entry(name).or_default().content = Some(content);
        }
        ensure!(
            !entries.is_empty(),
            "{} has no episodes, and there are none in a `content` folder beside it",
            path.display()
        );
        Ok(Self { path, scenes_folder, entries })
    }

    /// Sorted.
    pub fn scenes(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub fn read(&self, scene: &str) -> Result<Listing> {
        let Some(entry) = self.entries.get(scene) else {
            bail!("{} has no scene {scene:?}", self.path.display());
        };
        let mut listing = entry.clone();
        if let Some(path) = &entry.content {
            for (place, record) in files::load_json::<File>(path)?.episodes.into_iter().enumerate()
            {
                listing.add(record, &self.scenes_folder).with_context(|| locate(path, place))?;
            }
        }
        Ok(listing)
    }
}

impl Listing {
    fn add(&mut self, record: Record, scenes_folder: &Path) -> Result<()> {
        let Record { scene_id, start_position, start_rotation, goals } = record;
        let id = Path::new(&scene_id);
        let mesh = scenes_folder.join(id.strip_prefix(SCENES_FOLDER).unwrap_or(id));
        let first = self.mesh.get_or_insert_with(|| mesh.clone());
        ensure!(*first == mesh, "its `scene_id` is {scene_id:?}, but its scene's is {first:?}");
        ensure!(!goals.is_empty(), "it has no goal");
        let is_sane = mesh::is_sane(&start_position)
            && goals.iter().all(|goal| mesh::is_sane(&goal.position));
        ensure!(is_sane, "its start or its goal is over 100 km away");
        let is_unit = (start_rotation.length() - 1.0).abs() < 1e-5;
        let start_rotation = if is_unit { start_rotation } else { start_rotation.normalize() };
        ensure!(start_rotation.is_normalized(), "its `start_rotation` is no rotation");
        self.episodes.push(Episode { start_position, start_rotation, goals });
        Ok(())
    }
}

fn locate(path: &Path, place: usize) -> String {
    format!("episode {place} of {}", path.display())
}

/// HM3D's scene `X` has the mesh `X.basis.glb`.
fn scene_name(stem: &str) -> String {
    stem.strip_suffix(".basis").unwrap_or(stem).to_owned()
}

fn list_content(main: &Path, template: &str) -> Result<Vec<(String, PathBuf)>> {
    let Some((folder, suffix)) = template.split_once("/{scene}") else {
        bail!("{}: `content_scenes_path` must be like {CONTENT:?}", main.display());
    };
    let folder = match folder.strip_prefix("{data_path}") {
        Some(rest) => main.with_file_name(rest.trim_start_matches('/')),
        None => folder.into(),
    };
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let (mut found, context) = (Vec::new(), || format!("cannot list {}", folder.display()));
    for entry in folder.read_dir().with_context(context)? {
        let entry = entry.with_context(context)?;
        let name = entry.file_name();
        // Archives from macOS have a hidden twin of every file.
        let name = name.to_str().filter(|name| !name.starts_with('.'));
        let stem = name.and_then(|name| name.strip_suffix(suffix));
        found.extend(stem.map(|stem| (scene_name(stem), entry.path())));
    }
    Ok(found)
}
