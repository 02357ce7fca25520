//! Making a navmesh from a mesh, with Habitat's settings for Recast.

use anyhow::{Context, Result, ensure};
use glam::UVec3;
use rerecast::{AreaType, BuildContoursFlags, DetailNavmesh, HeightfieldBuilder, TriMesh};

use super::format::{MAX_CORNERS, Settings};
use super::writing;
use crate::mesh::Triangle;

/// Metres. At this size the cells take about a gigabyte.
const MAX_EXTENT: f32 = 200.0;

/// Gives the contents of a `.navmesh` file.
pub fn build(triangles: &[Triangle]) -> Result<Vec<u8>> {
    let settings = Settings::HABITAT;
    let Settings { cell_size, cell_height, .. } = settings;
    let mut mesh = TriMesh {
        vertices: triangles.iter().flatten().map(|&vertex| vertex.into()).collect(),
        indices: (0..triangles.len() as u32).map(|n| UVec3::new(0, 1, 2) + 3 * n).collect(),
        area_types: vec![AreaType::NOT_WALKABLE; triangles.len()],
    };
    let aabb = mesh.compute_aabb().context("it has no triangles")?;
    let extent = (aabb.max - aabb.min).max_element();
    ensure!(
        extent <= MAX_EXTENT,
        "it is {extent:.0} m across, and the limit is {MAX_EXTENT}: a stage config can set its `scale`"
    );
    mesh.mark_walkable_triangles(settings.slope.to_radians());

    let headroom = (settings.agent_height / cell_height).ceil() as u16;
    let climb = (settings.climb / cell_height).floor() as u16;
    let mut solid = HeightfieldBuilder { aabb, cell_size, cell_height }.build()?;
    solid.populate_from_trimesh(mesh, headroom, climb)?;
    let mut floor = solid.into_compact(headroom, climb)?;
    floor.erode_walkable_area((settings.agent_radius / cell_size).ceil() as u16);
    floor.build_distance_field();
    let [least, merged] = [settings.least_region, settings.merged_region].map(|n| (n * n) as u16);
    floor.build_regions(0, least, merged)?;
    let edge_cells = (settings.edge_length / cell_size) as u16;
    let outlines =
        floor.build_contours(settings.edge_error, edge_cells, BuildContoursFlags::DEFAULT);
    let polygons = outlines.into_polygon_mesh(MAX_CORNERS as u16)?;
    ensure!(
        polygons.polygon_count() > 0,
        "it has nowhere to stand. A mesh is taken as Z-up, unless a stage config has `up` and `front`"
    );
    let (distance, error) =
        (settings.detail_distance * cell_size, settings.detail_error * cell_height);
    writing::encode(&polygons, &DetailNavmesh::new(&polygons, &floor, distance, error)?)
}
