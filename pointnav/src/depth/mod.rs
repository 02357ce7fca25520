//! Depth frames, by rasterising.
//!
//! A tree of boxes is walked from near to far, and a box is passed over if it is out of view, falls
//! between pixels, or is behind what has been drawn. So the cost follows what can be seen.

mod canvas;
mod lens;

use std::time::Duration;

use glam::{Quat, Vec3, Vec3A};
use multiversion::multiversion;
use obvhs::BvhBuildParams;
use obvhs::bvh2::builder::build_bvh2_from_tris;

use self::canvas::Canvas;
use self::lens::{Lens, Patch};
use crate::mesh::Triangle;

/// Of the camera, above the agent's feet.
pub const HEIGHT: Vec3 = Vec3::new(0.0, 1.25, 0.0);

/// A mesh, made ready for drawing.
pub struct Model {
    /// The root is first.
    nodes: Vec<Node>,
    triangles: Vec<Triangle>,
}

struct Node {
    centre: Vec3,
    /// Of its two children, or of a leaf's triangles.
    first: u32,
    half_size: Vec3,
    /// Zero unless it is a leaf.
    triangles: u32,
}

impl Model {
    pub fn new(triangles: &[Triangle]) -> Self {
        let wide = triangles.iter().map(|triangle| {
            let [v0, v1, v2] = triangle.map(Vec3A::from);
            obvhs::triangle::Triangle { v0, v1, v2 }
        });
        let settings = BvhBuildParams {
            pre_split: false,
            max_prims_per_leaf: 8,
            collapse_traversal_cost: 3.0,
            ..BvhBuildParams::fast_build()
        };
        let tree = build_bvh2_from_tris(&Vec::from_iter(wide), settings, &mut Duration::default());
        let nodes = tree.nodes.iter().map(|node| Node {
            centre: node.aabb().center().into(),
            // A little more, against rounding.
            half_size: (node.aabb().diagonal() * 0.5 + 1e-4).into(),
            first: node.first_index,
            triangles: node.prim_count,
        });
        let in_order = tree.primitive_indices.iter().map(|&place| triangles[place as usize]);
        Self { nodes: nodes.collect(), triangles: in_order.collect() }
    }

    pub fn triangles(&self) -> usize {
        self.triangles.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.nodes[..]) + size_of_val(&self.triangles[..])
    }
}

/// A pinhole with a horizontal field of 90°.
pub struct Camera {
    canvas: Canvas,
    /// Boxes that are yet to be looked into, with the nearest last.
    open: Vec<(u32, Patch)>,
    frame: Vec<f32>,
}

impl Camera {
    pub fn new(height: usize, width: usize) -> Self {
        Self {
            canvas: Canvas::new(height, width),
            open: Vec::new(),
            frame: vec![0.0; height * width],
        }
    }

    /// What an agent with its feet at `position` sees, row by row from the top: metres along the
    /// optical axis, or 0 where there is nothing. Back faces are not drawn.
    pub fn render(&mut self, model: &Model, position: Vec3, rotation: Quat) -> &[f32] {
        let lens = Lens::new(position + rotation * HEIGHT, rotation, self.canvas.size);
        draw(self, model, &lens);
        &self.frame
    }

    /// The last that was rendered.
    pub fn frame(&self) -> &[f32] {
        &self.frame
    }
}

#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq", "x86_64+avx2+fma"))]
fn draw(Camera { canvas, open, frame }: &mut Camera, model: &Model, lens: &Lens) {
    canvas.clear();
    if let Some(root) = model.nodes.first() {
        open.extend(lens.patch_of_box(root.centre, root.half_size).map(|patch| (0, patch)));
    }
    while let Some((id, patch)) = open.pop() {
        if canvas.hides(&patch) {
            continue;
        }
        let Node { first, triangles, .. } = model.nodes[id as usize];
        if triangles > 0 {
            for triangle in &model.triangles[first as usize..][..triangles as usize] {
                if let Some(face) = lens.face_of(triangle) {
                    canvas.draw(&face);
                }
            }
            continue;
        }
        let [one, other] = [&model.nodes[first as usize], &model.nodes[first as usize + 1]];
        let is_first_nearer = lens.remoteness(one.centre, one.half_size)
            < lens.remoteness(other.centre, other.half_size);
        for id in [first + u32::from(is_first_nearer), first + u32::from(!is_first_nearer)] {
            let node = &model.nodes[id as usize];
            if let Some(patch) = lens.patch_of_box(node.centre, node.half_size) {
                open.push((id, patch));
            }
        }
    }
    canvas.write_depths(frame);
}
