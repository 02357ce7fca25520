//! Writing a version 2 `.navmesh`.

use anyhow::{Result, ensure};
use bytemuck::{bytes_of, cast_slice};
use glam::{U16Vec3, Vec3};
use rerecast::{DetailNavmesh, PolygonNavmesh};

use super::format::{
    Detail, FILE_MAGIC, FileHeader, LINK_BYTES, MAX_CORNERS, Node, PolygonRecord, Settings,
    TILE_BORDER, TILE_MAGIC, TILE_VERSION, TileHeader, WALK,
};

pub fn encode(mesh: &PolygonNavmesh, fine: &DetailNavmesh) -> Result<Vec<u8>> {
    let count = mesh.polygon_count();
    ensure!(
        count < TILE_BORDER.into(),
        "it needs {count} polygons, which is too many for one tile"
    );
    let (settings, least, greatest) = (Settings::HABITAT, mesh.aabb.min, mesh.aabb.max);
    let cell = Vec3::new(mesh.cell_size, mesh.cell_height, mesh.cell_size);
    let vertices = Vec::from_iter(mesh.vertices.iter().map(|cells| least + cells.as_vec3() * cell));
    let quantisation = mesh.cell_size.recip();

    let (mut records, mut details, mut leaves) = (Vec::new(), Vec::new(), Vec::new());
    let mut detail_vertices = Vec::<Vec3>::new();
    for (id, (corners, part)) in mesh.polygons().zip(&fine.meshes).enumerate() {
        let mut record = PolygonRecord { flags: WALK, ..Default::default() };
        for (place, vertex) in corners.enumerate() {
            let neighbour = mesh.polygon_neighbors[id * MAX_CORNERS + place];
            record.neighbours[place] = if neighbour < TILE_BORDER { neighbour + 1 } else { 0 };
            (record.vertices[place], record.corners) = (vertex, record.corners + 1);
        }
        // They begin with the polygon's corners, which the file does not repeat.
        let points =
            &fine.vertices[part.base_vertex_index as usize..][..part.vertex_count as usize];
        let extra = &points[record.corners.into()..];
        details.push(Detail {
            first_vertex: detail_vertices.len() as u32,
            first_triangle: part.base_triangle_index,
            vertices: extra.len() as u8,
            triangles: part.triangle_count as u8,
            padding: [0; 2],
        });
        detail_vertices.extend(extra);
        records.push(record);
        let units = points.iter().map(|point| ((point - least) * quantisation).as_u16vec3());
        leaves.push(node_around(units, id as i32));
    }
    let triangles = fine.triangles.iter().zip(&fine.triangle_flags);
    let triangles = Vec::from_iter(triangles.map(|(&[a, b, c], &flags)| [a, b, c, flags]));
    let mut nodes = Vec::new();
    add_subtree(&mut nodes, &mut leaves);
    // A reader fills these in.
    let links: u32 = records.iter().map(|record| u32::from(record.corners)).sum();

    let body: Vec<u8> = [
        cast_slice(&vertices),
        cast_slice(&records),
        &vec![0; links as usize * LINK_BYTES][..],
        cast_slice(&details),
        cast_slice(&detail_vertices),
        cast_slice(&triangles),
        cast_slice(&nodes),
    ]
    .concat();
    let file = FileHeader {
        magic: FILE_MAGIC,
        version: 2,
        tiles: 1,
        origin: least,
        tile_size: [greatest.x - least.x, greatest.z - least.z],
        max_tiles: 1,
        max_polygons: count as u32,
    };
    let tile = TileHeader {
        // A salt of 1, above the bits that number the polygons.
        reference: (count as u32).next_power_of_two(),
        bytes: (size_of::<TileHeader>() - std::mem::offset_of!(TileHeader, magic) + body.len())
            as u32,
        magic: TILE_MAGIC,
        version: TILE_VERSION,
        polygons: count as u32,
        vertices: vertices.len() as u32,
        links,
        details: count as u32,
        detail_vertices: detail_vertices.len() as u32,
        detail_triangles: triangles.len() as u32,
        nodes: nodes.len() as u32,
        first_jump: count as u32,
        agent_height: settings.agent_height,
        agent_radius: settings.agent_radius,
        climb: settings.climb,
        least,
        greatest,
        quantisation,
        ..Default::default()
    };
    Ok([bytes_of(&file), bytes_of(&settings), bytes_of(&tile), &body].concat())
}

fn node_around(points: impl Iterator<Item = U16Vec3> + Clone, index: i32) -> Node {
    let least = points.clone().fold(U16Vec3::MAX, U16Vec3::min).into();
    Node { least, greatest: points.fold(U16Vec3::MIN, U16Vec3::max).into(), index }
}

/// Halves the leaves along their longest axis, again and again.
fn add_subtree(nodes: &mut Vec<Node>, leaves: &mut [Node]) {
    if let [leaf] = leaves {
        return nodes.push(*leaf);
    }
    let corners = leaves.iter().flat_map(|leaf| [leaf.least.into(), leaf.greatest.into()]);
    let root = node_around(corners, 1 - 2 * leaves.len() as i32);
    let axis = (U16Vec3::from(root.greatest) - U16Vec3::from(root.least)).max_position();
    nodes.push(root);
    leaves.sort_by_key(|leaf| leaf.least[axis]);
    let (lower, upper) = leaves.split_at_mut(leaves.len() / 2);
    add_subtree(nodes, lower);
    add_subtree(nodes, upper);
}
