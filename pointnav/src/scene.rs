//! A scene, loaded: its episodes, its navmesh, and its mesh if that is wanted.

use std::f32::consts::FRAC_PI_2;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use atomic_write_file::AtomicWriteFile;
use glam::Quat;
use itertools::Itertools;

use crate::dataset::{Episode, Listing};
use crate::depth::{Camera, HEIGHT, Model};
use crate::navmesh::{self, NavMesh};
use crate::{files, mesh, task};

/// Metres. A navmesh lies up to about 0.2 above its floor.
const MAX_SNAP: f32 = 0.5;
const FLOOR_SAMPLES: usize = 32;

pub struct Scene {
    pub mesh: PathBuf,
    pub navmesh: NavMesh,
    /// Those whose goal can be reached, in the dataset's order.
    pub episodes: Vec<Episode>,
    /// The places of the others.
    pub unreachable: Vec<usize>,
    model: OnceLock<Model>,
}

impl Scene {
    /// It reads the mesh only if it has to build a navmesh. `unreachable`, from an earlier loading,
    /// saves a search for each episode.
    pub fn load(listing: Listing, unreachable: Option<Vec<usize>>) -> Result<Self> {
        let Listing { mesh, content, mut episodes } = listing;
        let mesh = mesh.with_context(|| {
            format!("{} has no episodes", content.unwrap_or_default().display())
        })?;
        let is_assembled =
            mesh.extension().is_none() || mesh.to_string_lossy().ends_with(".scene_instance.json");
        ensure!(
            !is_assembled,
            "{} is a scene assembled from object instances, and only a single `.glb` is supported",
            mesh.display()
        );
        let navmesh = find_navmesh(&mesh)?;
        let is_cut_off =
            |each: &Episode| task::distance(&navmesh, each.start_position, each).is_none();
        let unreachable =
            unreachable.unwrap_or_else(|| episodes.iter().positions(is_cut_off).collect());
        let mut places = 0..;
        episodes.retain(|_| places.next().is_some_and(|n| unreachable.binary_search(&n).is_err()));
        Ok(Self { mesh, navmesh, episodes, unreachable, model: OnceLock::new() })
    }

    pub fn check_has_episodes(&self) -> Result<()> {
        ensure!(
            !self.episodes.is_empty(),
            "none of the {} episodes in {} has a goal that can be reached",
            self.unreachable.len(),
            self.mesh.display()
        );
        Ok(())
    }

    /// Signs that its episodes, its navmesh and its mesh, if that has been read, are not of one place.
    pub fn doubts(&self) -> Vec<String> {
        let is_astray =
            |point| self.navmesh.snap(point).is_none_or(|on| on.distance(point) > MAX_SNAP);
        let astray = (self.episodes.iter())
            .filter(|each| is_astray(each.start_position) || is_astray(each.goals[0].position))
            .count();
        let mut doubts = Vec::from_iter((astray > 0).then(|| {
            format!("{astray} episode(s) begin or end over {MAX_SNAP} m from the navmesh")
        }));
        let (down, mut camera) = (Quat::from_rotation_x(-FRAC_PI_2), Camera::new(1, 1));
        let starts = &self.episodes[..self.episodes.len().min(FLOOR_SAMPLES)];
        if let Some(model) = self.model.get() {
            let has_floor = |each: &&Episode| {
                let position = each.start_position + HEIGHT - down * HEIGHT;
                (camera.render(model, position, down)[0] - HEIGHT.y).abs() < MAX_SNAP
            };
            // Scans have holes, so a few may lack one.
            if 2 * starts.iter().filter(has_floor).count() < starts.len() {
                let mesh = self.mesh.display();
                doubts.push(format!(
                    "most starts have no floor in {mesh}: is it Z-up, and this scene's?"
                ));
            }
        }
        doubts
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
    let lack = match path.exists().then(|| NavMesh::load(&path)).transpose()? {
        Some(navmesh) if navmesh.fits_agent => return Ok(navmesh),
        Some(_) => format!("{} was built with other settings than the agent's", path.display()),
        None => format!("{} is missing", path.display()),
    };
    build_navmesh(mesh, &lack).with_context(|| format!("{lack}, and no other can be built"))
}

fn build_navmesh(mesh: &Path, reason: &str) -> Result<NavMesh> {
    let triangles = mesh::load(mesh)?;
    let kind = concat!("navmeshes-", env!("CARGO_PKG_VERSION"));
    let path = files::cached(kind, bytemuck::cast_slice(&triangles))?;
    NavMesh::load(&path).or_else(|_| {
        let _lock = files::lock_beside(&path)?;
        // Another process may have built it meanwhile.
        NavMesh::load(&path).or_else(|_| {
            tracing::warn!("building a navmesh, as {reason}");
            let bytes = navmesh::build(&triangles).with_context(|| mesh.display().to_string())?;
            let store =
                |mut file: AtomicWriteFile| file.write_all(&bytes).and_then(|()| file.commit());
            (AtomicWriteFile::open(&path).and_then(store))
                .with_context(|| format!("cannot write {}", path.display()))?;
            NavMesh::parse(&bytes)
        })
    })
}
