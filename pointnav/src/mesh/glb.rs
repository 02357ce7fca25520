//! The geometry of a binary glTF file.
//!
//! Only the parts that geometry needs are read. The gltf crate's own document refuses the texture
//! extensions of real scenes, and cannot read quantised positions.

use anyhow::{Context, Result, bail, ensure};
use glam::{Affine3A, Mat4, Quat, Vec3};
use gltf::binary::{Glb, Header};
use serde::Deserialize;
use serde_json::json;

use super::accessor::{Accessor, FLOAT, UINT32, View};
use super::{Triangle, is_sane};

/// With every instance of a mesh counted.
const MAX_TRIANGLES: usize = 30_000_000;
/// A file may require an extension with any of these in its name: none changes the shapes.
const HARMLESS: [&str; 4] = ["texture", "materials", "lights", "KHR_mesh_quantization"];
const LIST: u32 = 4;
const STRIP: u32 = 5;
const FAN: u32 = 6;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    extensions_required: Vec<String>,
    scene: usize,
    scenes: Vec<Scene>,
    nodes: Vec<Node>,
    meshes: Vec<Mesh>,
    accessors: Vec<Accessor>,
    buffer_views: Vec<View>,
}

#[derive(Deserialize)]
struct Scene {
    #[serde(default)]
    nodes: Vec<usize>,
}

#[derive(Deserialize)]
struct Node {
    #[serde(default)]
    children: Vec<usize>,
    mesh: Option<usize>,
    matrix: Option<Mat4>,
    scale: Option<Vec3>,
    rotation: Option<Quat>,
    translation: Option<Vec3>,
}

#[derive(Deserialize)]
struct Mesh {
    primitives: Vec<Primitive>,
}

#[derive(Deserialize)]
struct Primitive {
    attributes: Attributes,
    indices: Option<usize>,
    mode: Option<u32>,
}

#[derive(Deserialize)]
struct Attributes {
    #[serde(rename = "POSITION")]
    position: Option<usize>,
}

pub fn decode(bytes: &[u8], to_world: Affine3A) -> Result<Vec<Triangle>> {
    ensure!(bytes.starts_with(b"glTF"), "it is not binary glTF");
    let length = bytes.get(8..12).map(bytemuck::pod_read_unaligned::<u32>);
    let is_whole = length.is_some_and(|length| (12..=bytes.len()).contains(&(length as usize)));
    ensure!(is_whole, "it is truncated");
    let glb = Glb::from_slice(bytes).context("it is corrupt")?;
    let document: Document = serde_json::from_slice(&glb.json).context("its JSON is corrupt")?;
    let is_unknown = |name: &&String| !HARMLESS.iter().any(|part| name.contains(part));
    if let Some(name) = document.extensions_required.iter().find(is_unknown) {
        bail!("it needs the extension {name:?}, which is not supported");
    }

    let mut triangles = Vec::new();
    for (primitive, transform) in document.placed_primitives(to_world)? {
        let data =
            glb.bin.as_deref().context("its data is in other files, which is not supported")?;
        document.add_triangles(&mut triangles, primitive, transform, data)?;
    }
    ensure!(!triangles.is_empty(), "it has no triangles");
    ensure!(triangles.iter().flatten().all(is_sane), "a vertex is NaN, or over 100 km away");
    Ok(triangles)
}

impl Document {
    fn placed_primitives(&self, to_world: Affine3A) -> Result<Vec<(&Primitive, Affine3A)>> {
        let roots = &item(&self.scenes, self.scene, "scene")?.nodes;
        let mut open = Vec::from_iter(roots.iter().map(|&root| (root, to_world)));
        let (mut placed, mut is_seen, mut work) =
            (Vec::new(), vec![false; self.nodes.len()], 0usize);
        while let Some((id, parent)) = open.pop() {
            let node = item(&self.nodes, id, "node")?;
            ensure!(!std::mem::replace(&mut is_seen[id], true), "node {id} has two parents");
            let transform = parent * node.transform();
            open.extend(node.children.iter().map(|&child| (child, transform)));
            let Some(mesh) = node.mesh else { continue };
            for primitive in &item(&self.meshes, mesh, "mesh")?.primitives {
                let Some(source) = primitive.indices.or(primitive.attributes.position) else {
                    continue;
                };
                let corners = item(&self.accessors, source, "accessor")?.count;
                let is_list = primitive.mode.unwrap_or(LIST) == LIST;
                work = work.saturating_add(if is_list { corners / 3 } else { corners }.max(1));
                ensure!(work <= MAX_TRIANGLES, "it has over {MAX_TRIANGLES} triangles");
                placed.push((primitive, transform));
            }
        }
        Ok(placed)
    }

    fn add_triangles(
        &self,
        triangles: &mut Vec<Triangle>,
        primitive: &Primitive,
        transform: Affine3A,
        data: &[u8],
    ) -> Result<()> {
        // Points and lines hide nothing.
        let (Some(position), mode @ LIST..=FAN) =
            (primitive.attributes.position, primitive.mode.unwrap_or(LIST))
        else {
            return Ok(());
        };
        let open = |id, kind| {
            (item(&self.accessors, id, "accessor")?.open(kind, &self.buffer_views, data))
                .with_context(|| format!("accessor {id}"))
        };
        let positions = open(position, "VEC3")?;
        let indices = primitive.indices.map(|id| open(id, "SCALAR")).transpose()?;
        let corners = indices.as_ref().unwrap_or(&positions).count;
        let vertex = |corner: usize| {
            let index = indices.as_ref().map_or(corner, |list| list.number(corner, 0) as usize);
            ensure!(index < positions.count, "a triangle has a vertex that does not exist");
            let [x, y, z] = [0, 1, 2].map(|axis| positions.number(index, axis) as f32);
            Ok(transform.transform_point3(Vec3::new(x, y, z)))
        };
        let is_mirrored = transform.matrix3.determinant() < 0.0;
        for n in 0..if mode == LIST { corners / 3 } else { corners.saturating_sub(2) } {
            let [a, b, c] = match mode {
                LIST => [3 * n, 3 * n + 1, 3 * n + 2],
                STRIP => [n, n + 1 + n % 2, n + 2 - n % 2],
                _ => [0, n + 1, n + 2],
            };
            let (b, c) = if is_mirrored { (c, b) } else { (b, c) };
            triangles.push([vertex(a)?, vertex(b)?, vertex(c)?]);
        }
        Ok(())
    }
}

impl Node {
    fn transform(&self) -> Affine3A {
        self.matrix.map(Affine3A::from_mat4).unwrap_or(Affine3A::from_scale_rotation_translation(
            self.scale.unwrap_or(Vec3::ONE),
            self.rotation.unwrap_or_default(),
            self.translation.unwrap_or_default(),
        ))
    }
}

fn item<'a, T>(list: &'a [T], id: usize, kind: &str) -> Result<&'a T> {
    list.get(id).with_context(|| format!("it refers to {kind} {id}, which it lacks"))
}

/// A bare `.glb`, which is Z-up.
pub fn encode(triangles: &[Triangle]) -> Result<Vec<u8>> {
    let vertices = Vec::from_iter(triangles.iter().flatten().map(|v| Vec3::new(v.x, -v.z, v.y)));
    let indices = Vec::from_iter(0..vertices.len() as u32);
    let [least, greatest] =
        [Vec3::min, Vec3::max].map(|pick| vertices.iter().copied().reduce(pick));
    let parts: [&[u8]; 2] = [bytemuck::cast_slice(&vertices), bytemuck::cast_slice(&indices)];
    let (count, data) = (vertices.len(), parts.concat());
    let document = json!({
        "asset": { "version": "2.0", "generator": "Troupe" },
        "scene": 0,
        "scenes": [{ "nodes": [0] }],
        "nodes": [{ "mesh": 0 }],
        "meshes": [{ "primitives": [{ "attributes": { "POSITION": 0 }, "indices": 1 }] }],
        "accessors": [
            {
                "bufferView": 0, "componentType": FLOAT, "type": "VEC3", "count": count,
                "min": least, "max": greatest,
            },
            { "bufferView": 1, "componentType": UINT32, "type": "SCALAR", "count": count },
        ],
        "bufferViews": [
            { "buffer": 0, "byteLength": parts[0].len() },
            { "buffer": 0, "byteOffset": parts[0].len(), "byteLength": parts[1].len() },
        ],
        "buffers": [{ "byteLength": data.len() }],
    });
    // The writer works out the length.
    let header = Header { magic: *b"glTF", version: 2, length: 0 };
    Ok(Glb { header, json: serde_json::to_vec(&document)?.into(), bin: Some(data.into()) }
        .to_vec()?)
}
