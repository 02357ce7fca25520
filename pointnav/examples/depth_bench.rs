//! Frames a second on one core, beside a plain loop of one obvhs ray for each pixel.
//!
//! `depth_bench SPLIT.json.gz SCENES_FOLDER` draws each scene from its episodes' starts.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use glam::Vec3A;
use itertools::iproduct;
use obvhs::BvhBuildParams;
use obvhs::cwbvh::CwBvh;
use obvhs::cwbvh::builder::build_cwbvh_from_tris;
use obvhs::ray::{Ray, RayHit};
use obvhs::rt_triangle::RtTriangle;
use obvhs::triangle::Triangle;
use troupe_pointnav::dataset::{Episode, Split};
use troupe_pointnav::depth::{self, Camera, Model};
use troupe_pointnav::mesh;

const ROUNDS: usize = 5;

struct RayCaster {
    tree: CwBvh,
    /// In the tree's order.
    triangles: Vec<RtTriangle>,
}

impl RayCaster {
    fn new(mesh: &[mesh::Triangle]) -> Self {
        let wide = Vec::from_iter(mesh.iter().map(|triangle| {
            let [v0, v1, v2] = triangle.map(Vec3A::from);
            Triangle { v0, v1, v2 }
        }));
        let tree =
            build_cwbvh_from_tris(&wide, BvhBuildParams::slow_build(), &mut Duration::default());
        let in_order = tree.primitive_indices.iter().map(|&place| {
            let Triangle { v0, v1, v2 } = wide[place as usize];
            RtTriangle::new(v0, v1, v2)
        });
        Self { triangles: in_order.collect(), tree }
    }

    fn render(&self, pose: &Episode, side: usize) -> Vec<f32> {
        let eye = Vec3A::from(pose.start_position + depth::HEIGHT);
        let [right, up, ahead] =
            [Vec3A::X, Vec3A::Y, Vec3A::NEG_Z].map(|axis| pose.start_rotation * axis);
        let offset = |pixel: usize| (2 * pixel + 1) as f32 / side as f32 - 1.0;
        let cast = |(row, column)| {
            let ray =
                Ray::new(eye, ahead + right * offset(column) - up * offset(row), 0.01, f32::MAX);
            let mut hit = RayHit::none();
            let does_hit = self.tree.ray_traverse(ray, &mut hit, |ray, id| {
                let triangle = &self.triangles[id];
                // obvhs keeps the normal reversed.
                if triangle.ng.dot(ray.direction) > 0.0 {
                    triangle.intersect(ray)
                } else {
                    f32::INFINITY
                }
            });
            if does_hit { hit.t } else { 0.0 }
        };
        iproduct!(0..side, 0..side).map(cast).collect()
    }
}

fn frames_per_second(poses: &[Episode], mut render: impl FnMut(&Episode)) -> f64 {
    let began = Instant::now();
    poses.iter().for_each(&mut render);
    poses.len() as f64 / began.elapsed().as_secs_f64()
}

fn main() -> Result<()> {
    let [_, split, scenes] = &Vec::from_iter(std::env::args_os())[..] else {
        bail!("give a split's file and the scenes' folder");
    };
    let split = Split::open(split.into(), scenes.into())?;
    for name in split.scenes() {
        let listing = split.read(name)?;
        let (mesh, poses) = (mesh::load(&listing.mesh.unwrap_or_default())?, listing.episodes);
        let (model, caster) = (Model::new(&mesh), RayCaster::new(&mesh));
        for side in [16, 64, 256] {
            let (mut camera, mut agreeing) = (Camera::new(side, side), 0);
            for pose in &poses {
                let ours = camera.render(&model, pose.start_position, pose.start_rotation);
                let pairs = ours.iter().zip(caster.render(pose, side));
                agreeing += pairs.filter(|(a, b)| (*a - b).abs() <= 1e-3).count();
            }
            let (mut ours, mut theirs) = ([0.0; ROUNDS], [0.0; ROUNDS]);
            for (ours, theirs) in ours.iter_mut().zip(&mut theirs) {
                *ours = frames_per_second(&poses, |pose| {
                    black_box(camera.render(&model, pose.start_position, pose.start_rotation));
                });
                *theirs =
                    frames_per_second(&poses, |pose| drop(black_box(caster.render(pose, side))));
            }
            let [ours, theirs] = [ours, theirs]
                .map(|mut all| *all.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
            let share = 100.0 * agreeing as f64 / (poses.len() * side * side) as f64;
            let (triangles, ratio) = (mesh.len(), ours / theirs);
            println!(
                "| {triangles} | {side}×{side} | {ours:.0} | {theirs:.0} | {ratio:.1}× | {share:.3}% |"
            );
        }
    }
    Ok(())
}
