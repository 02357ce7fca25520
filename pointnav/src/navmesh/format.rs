//! The records of a `.navmesh` file, and reading one. It is little-endian, as are all our hosts.

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use glam::Vec3;

use super::locating::Index;
use super::{NavMesh, Polygon, connect};
use crate::mesh::is_sane;

pub const MAX_CORNERS: usize = 6;
/// A neighbour with this bit is in another tile.
pub const TILE_BORDER: u16 = 0x8000;
pub const WALK: u16 = 1;
pub const LINK_BYTES: usize = 12;
pub const FILE_MAGIC: [u8; 4] = *b"TESM";
pub const TILE_MAGIC: [u8; 4] = *b"VAND";
pub const TILE_VERSION: u32 = 7;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FileHeader {
    pub magic: [u8; 4],
    pub version: u32,
    pub tiles: u32,
    pub origin: Vec3,
    pub tile_size: [f32; 2],
    pub max_tiles: u32,
    pub max_polygons: u32,
}

/// Recast's. They follow the header from version 2 on.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub cell_size: f32,
    pub cell_height: f32,
    pub agent_height: f32,
    pub agent_radius: f32,
    pub climb: f32,
    /// Degrees.
    pub slope: f32,
    /// Both are the side of a square of cells.
    pub least_region: f32,
    pub merged_region: f32,
    pub edge_length: f32,
    /// In cells, as are the last two.
    pub edge_error: f32,
    pub corners: f32,
    pub detail_distance: f32,
    pub detail_error: f32,
    /// Three filters of spans, and whether objects are included.
    pub switches: [u8; 4],
}

impl Settings {
    pub const HABITAT: Self = Self {
        cell_size: 0.05,
        cell_height: 0.2,
        agent_height: 1.5,
        agent_radius: 0.1,
        climb: 0.2,
        slope: 45.0,
        least_region: 20.0,
        merged_region: 20.0,
        edge_length: 12.0,
        edge_error: 1.3,
        corners: MAX_CORNERS as f32,
        detail_distance: 6.0,
        detail_error: 1.0,
        switches: [1, 1, 1, 0],
    };

    fn is_habitats(self) -> bool {
        let [ours, theirs] = [self, Self::HABITAT].map(bytemuck::cast::<_, [f32; 14]>);
        self.switches == Self::HABITAT.switches
            && (0..13).all(|place| (ours[place] - theirs[place]).abs() < 1e-5)
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct TileHeader {
    pub reference: u32,
    /// Of the tile, from `magic` on.
    pub bytes: u32,
    pub magic: [u8; 4],
    pub version: u32,
    /// Column, row, layer and a user's number.
    pub place: [u32; 4],
    pub polygons: u32,
    pub vertices: u32,
    pub links: u32,
    pub details: u32,
    pub detail_vertices: u32,
    pub detail_triangles: u32,
    pub nodes: u32,
    pub jumps: u32,
    pub first_jump: u32,
    pub agent_height: f32,
    pub agent_radius: f32,
    pub climb: f32,
    pub least: Vec3,
    pub greatest: Vec3,
    /// Units of a [`Node`]'s box in a metre.
    pub quantisation: f32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct PolygonRecord {
    pub first_link: u32,
    pub vertices: [u16; MAX_CORNERS],
    /// 0 for a wall, or else one more than the polygon's number.
    pub neighbours: [u16; MAX_CORNERS],
    pub flags: u16,
    pub corners: u8,
    pub area: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Detail {
    pub first_vertex: u32,
    pub first_triangle: u32,
    pub vertices: u8,
    pub triangles: u8,
    pub padding: [u8; 2],
}

/// Of a tree of boxes, in depth-first order.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    pub least: [u16; 3],
    pub greatest: [u16; 3],
    /// A polygon's number, or minus the size of the subtree.
    pub index: i32,
}

/// Takes records off the front. It allocates no more than the file holds.
fn take<T: Pod>(bytes: &mut &[u8], count: u32, what: &str) -> Result<Vec<T>> {
    let taken = bytes.split_off(..count as usize * size_of::<T>());
    let taken =
        taken.with_context(|| format!("it is truncated or corrupt: it ends in its {what}"))?;
    Ok(bytemuck::pod_collect_to_vec(taken))
}

impl NavMesh {
    pub fn parse(mut bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.starts_with(&FILE_MAGIC), "it is not a navmesh of Habitat's");
        let bytes = &mut bytes;
        let FileHeader { version, tiles, .. } = take(bytes, 1, "header")?[0];
        ensure!(matches!(version, 1 | 2), "it has version {version}, and only 1 and 2 are known");
        ensure!(tiles == 1, "it has {tiles} tiles, and Habitat writes one");
        let fits_agent = version == 1 || take::<Settings>(bytes, 1, "settings")?[0].is_habitats();
        let tile: TileHeader = take(bytes, 1, "tile's header")?[0];
        ensure!(
            (tile.magic, tile.version) == (TILE_MAGIC, TILE_VERSION)
                && [tile.least, tile.greatest, Vec3::splat(tile.climb)].iter().all(is_sane)
                && tile.least.cmple(tile.greatest).all()
                && tile.quantisation > 0.0
                && tile.details == tile.polygons
                && tile.polygons < TILE_BORDER.into(),
            "its tile's header is corrupt"
        );
        ensure!(tile.jumps == 0, "it has off-mesh links, which are not supported");

        let vertices: Vec<Vec3> = take(bytes, tile.vertices, "vertices")?;
        let records: Vec<PolygonRecord> = take(bytes, tile.polygons, "polygons")?;
        take::<[u8; LINK_BYTES]>(bytes, tile.links, "links")?;
        let details: Vec<Detail> = take(bytes, tile.details, "detail meshes")?;
        let detail_vertices: Vec<Vec3> = take(bytes, tile.detail_vertices, "detail vertices")?;
        let triangles: Vec<[u8; 4]> = take(bytes, tile.detail_triangles, "detail triangles")?;
        let nodes: Vec<Node> = take(bytes, tile.nodes, "tree of boxes")?;
        ensure!(vertices.iter().chain(&detail_vertices).all(is_sane), "a vertex is corrupt");
        let claimed: usize = details.iter().map(|detail| usize::from(detail.triangles)).sum();
        ensure!(claimed <= triangles.len(), "its detail meshes are corrupt");

        let assemble = |record: &PolygonRecord, detail: &Detail| {
            let count = Some(usize::from(record.corners)).filter(|&count| count >= 3)?;
            let corner = |&id: &u16| vertices.get(usize::from(id)).copied();
            let corners: Vec<_> =
                record.vertices.get(..count)?.iter().map(corner).collect::<Option<_>>()?;
            let neighbour = |&code: &u16| match code {
                0 | TILE_BORDER.. => Some(None),
                _ => (usize::from(code) <= records.len()).then_some(Some(code - 1)),
            };
            let vertex = |place: u8| match usize::from(place).checked_sub(count) {
                None => Some(corners[usize::from(place)]),
                Some(place) => detail_vertices.get(detail.first_vertex as usize + place).copied(),
            };
            let own = triangles.get(detail.first_triangle as usize..)?;
            let own = own.get(..detail.triangles.into())?;
            let triangle = |&[a, b, c, _]: &[u8; 4]| Some([vertex(a)?, vertex(b)?, vertex(c)?]);
            Some(Polygon {
                neighbours: record.neighbours[..count]
                    .iter()
                    .map(neighbour)
                    .collect::<Option<_>>()?,
                surface: own.iter().map(triangle).collect::<Option<_>>()?,
                edge_flags: own.iter().map(|triangle| triangle[3]).collect(),
                corners,
                is_enabled: record.flags & WALK != 0,
                island: 0,
            })
        };
        let mut polygons = (records.iter().zip(&details).enumerate())
            .map(|(id, (record, detail))| {
                assemble(record, detail).with_context(|| format!("polygon {id} is corrupt"))
            })
            .collect::<Result<Vec<_>>>()?;
        connect(&mut polygons);
        ensure!(polygons.iter().any(|polygon| polygon.is_enabled), "it has nowhere to stand");
        let index = Index::new(&tile, &nodes, &polygons).context("its tree of boxes is corrupt")?;
        Ok(Self { polygons, index, climb: tile.climb, fits_agent })
    }
}
