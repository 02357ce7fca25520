mod damage;
mod datasets;
mod houses;
mod meshes;
mod reference;
mod walking;

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use troupe_pointnav::dataset::{SCENES_FOLDER, SPLIT, Split};
use troupe_pointnav::houses::{DATASET, Recipe};

const FEW: Recipe =
    Recipe { train: 3, val: 1, train_episodes: 10, val_episodes: 4, ..Recipe::DEFAULT };

fn house(extension: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../reference/pointnav/house/house")
        .with_extension(extension)
}

fn generate(recipe: Recipe) -> TempDir {
    let folder = tempfile::Builder::new().prefix("mes données ").tempdir().unwrap();
    recipe.write(folder.path()).unwrap();
    folder
}

fn open(root: &Path, split: &str) -> Split {
    Split::open(root.join(DATASET.replace(SPLIT, split)), root.join(SCENES_FOLDER)).unwrap()
}

#[track_caller]
fn assert_refused<T>(result: anyhow::Result<T>, parts: &[&str]) {
    let message = format!("{:#}", result.err().expect("it should have been refused"));
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}
