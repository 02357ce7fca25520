//! A scene, loaded: its episodes, its navmesh, and its mesh if that is wanted.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use atomic_write_file::AtomicWriteFile;

use crate::dataset::{Episode, Listing};
use crate::depth::Model;
use crate::navmesh::{self, NavMesh};
use crate::{files, mesh, task};

pub struct Scene {
    pub mesh: PathBuf,
    pub navmesh: NavMesh,
    /// Those whose goal can be reached, in the dataset's order.
    pub episodes: Vec<Episode>,
    /// How many others there were.
    pub unreachable: usize,
    model: OnceLock<Model>,
}

impl Scene {
    /// It reads the mesh only if it has to build a navmesh.
    pub fn load(Listing { mesh, mut episodes }: Listing) -> Result<Self> {
        let mesh = mesh.context("its file lists no episodes")?;
        let is_assembled =
            mesh.extension().is_none() || mesh.to_string_lossy().ends_with(".scene_instance.json");
        ensure!(
            !is_assembled,
            "{} is a scene assembled from object instances, and only a single `.glb` is supported",
            mesh.display()
        );
        let (navmesh, listed) = (find_navmesh(&mesh)?, episodes.len());
        episodes
            .retain(|episode| task::distance(&navmesh, episode.start_position, episode).is_some());
        let unreachable = listed - episodes.len();
        Ok(Self { mesh, navmesh, episodes, unreachable, model: OnceLock::new() })
    }

    /// The first call reads the mesh.
    pub fn model(&self) -> Result<&Model> {
        if let Some(model) = self.model.get() {
            return Ok(model);
        }
        let model = Model::new(&mesh::load(&self.mesh)?);
        Ok(self.model.get_or_init(|| model))
    }

    /// Roughly.
    pub fn bytes(&self) -> usize {
        let episodes = self.episodes.len() * (size_of::<Episode>() + 64);
        episodes + self.navmesh.bytes() + self.model.get().map_or(0, Model::bytes)
    }
}

/// As Habitat does, it builds one in place of a file that is missing or is for another agent.
fn find_navmesh(mesh: &Path) -> Result<NavMesh> {
    let path = mesh.with_extension("navmesh");
    let stored = path.exists().then(|| NavMesh::load(&path)).transpose()?;
    let lack = match stored {
        Some(navmesh) if navmesh.fits_agent => return Ok(navmesh),
        Some(_) => "was built with other settings than the agent's",
        None => "is missing",
    };
    build_navmesh(mesh)
        .with_context(|| format!("{} {lack}, and no other can be built", path.display()))
}

fn build_navmesh(mesh: &Path) -> Result<NavMesh> {
    let triangles = mesh::load(mesh)?;
    let kind = concat!("navmeshes-", env!("CARGO_PKG_VERSION"));
    let path = files::cached(kind, bytemuck::cast_slice(&triangles))?;
    NavMesh::load(&path).or_else(|_| {
        tracing::info!("building a navmesh for {}", mesh.display());
        let bytes = navmesh::build(&triangles).with_context(|| mesh.display().to_string())?;
        let store = |mut file: AtomicWriteFile| file.write_all(&bytes).and_then(|()| file.commit());
        (AtomicWriteFile::open(&path).and_then(store))
            .with_context(|| format!("cannot write {}", path.display()))?;
        NavMesh::parse(&bytes)
    })
}
