//! An episode as people watch it: the agent's view, beside a map.

use anyhow::Result;
use glam::{Vec2, Vec3, Vec3Swizzles};
use tiny_skia::{Color, FillRule, Paint, Path, PathBuilder, Pixmap, Stroke, Transform};

use crate::depth::Camera;
use crate::scene::Scene;
use crate::task::Walk;

/// Of each half, in pixels.
const SIDE: usize = 320;
const BORDER: f32 = 12.0;
/// Metres. Polygons that are further above or below the agent are on another storey.
const STOREY: f32 = 1.2;
/// With the map's colours, they fit a GIF's palette.
const SHADES: f32 = 200.0;
/// In the camera's space, of length 1.
const LIGHT: Vec3 = Vec3::new(0.36, 0.48, 0.8);

type Rgb = [u8; 3];
const WALL: Rgb = [40, 44, 56];
const OTHER_STOREY: Rgb = [70, 76, 92];
const FLOOR: Rgb = [232, 230, 222];
const SHORTEST: Rgb = [40, 170, 90];
const TRAIL: Rgb = [40, 100, 220];
const GOAL: Rgb = [225, 50, 50];

pub struct Picture {
    pub height: usize,
    pub width: usize,
    /// `[height, width, 3]`
    pub rgb: Vec<u8>,
}

/// `trail` is where the agent has been. A scene that has no mesh gets only the map.
pub fn draw(scene: &Scene, walk: &Walk, trail: &[Vec3]) -> Result<Picture> {
    let mut halves = Vec::new();
    if scene.mesh.exists() {
        let mut camera = Camera::new(SIDE, SIDE);
        let depths = camera.render(scene.model()?, walk.position, walk.rotation);
        halves.push((0..depths.len()).flat_map(|pixel| [shade(depths, pixel); 3]).collect());
    }
    halves.push(draw_map(scene, walk, trail));
    let rows = (0..SIDE)
        .flat_map(|row| halves.iter().map(move |half| &half[3 * SIDE * row..][..3 * SIDE]));
    Ok(Picture { height: SIDE, width: SIDE * halves.len(), rgb: rows.flatten().copied().collect() })
}

/// Near is light, and so is what faces the camera, which brings out corners.
fn shade(depths: &[f32], pixel: usize) -> u8 {
    if depths[pixel] == 0.0 {
        return 0;
    }
    let point = |row: usize, column: usize| {
        let offset = Vec2::new(column as f32, row as f32) * 2.0 / SIDE as f32 - 1.0;
        offset.extend(1.0) * depths[row * SIDE + column]
    };
    let (row, column) = ((pixel / SIDE).max(1), (pixel % SIDE).max(1));
    let here = point(row, column);
    let normal = (here - point(row, column - 1)).cross(here - point(row - 1, column));
    let facing = normal.normalize_or_zero().dot(LIGHT).abs();
    40 + (SHADES * (0.5 + 0.5 * facing) * (-depths[pixel] / 7.0).exp()) as u8
}

fn draw_map(scene: &Scene, walk: &Walk, trail: &[Vec3]) -> Vec<u8> {
    let (navmesh, episode) = (&scene.navmesh, &walk.episode);
    let island = navmesh.island_at(episode.start_position);
    let polygons = || navmesh.polygons().filter(|polygon| Some(polygon.island) == island);
    let mut map = Map::around(polygons().flat_map(|polygon| polygon.corners.iter().copied()));
    for (colour, reach) in [(OTHER_STOREY, f32::INFINITY), (FLOOR, STOREY)] {
        let is_near = |corner: &Vec3| (corner.y - walk.position.y).abs() < reach;
        for polygon in polygons().filter(|polygon| polygon.corners.iter().any(is_near)) {
            map.fill(map.path(&polygon.corners), colour);
        }
    }
    for goal in &episode.goals {
        let route = navmesh.route(episode.start_position, goal.position).unwrap_or_default();
        map.stroke(&route, SHORTEST);
        let centre = map.pixel(goal.position);
        map.fill(PathBuilder::from_circle(centre.x, centre.y, 6.0), GOAL);
    }
    map.stroke(trail, TRAIL);
    let arrow = [(0.0, -10.0), (6.0, 6.0), (0.0, 2.0), (-6.0, 6.0)]
        .map(|(x, z)| walk.position + walk.rotation * Vec3::new(x, 0.0, z) / map.scale);
    map.fill(map.path(&arrow), TRAIL);
    map.pixels.data().chunks(4).flat_map(|pixel| &pixel[..3]).copied().collect()
}

struct Map {
    pixels: Pixmap,
    centre: Vec2,
    /// Pixels in a metre.
    scale: f32,
}

impl Map {
    fn around(points: impl Iterator<Item = Vec3>) -> Self {
        let (least, greatest) = points.fold((Vec2::MAX, Vec2::MIN), |(least, greatest), point| {
            (least.min(point.xz()), greatest.max(point.xz()))
        });
        let mut pixels = Pixmap::new(SIDE as u32, SIDE as u32).expect("the size is not zero");
        pixels.fill(colour(WALL));
        let scale = (SIDE as f32 - 2.0 * BORDER) / (greatest - least).max_element();
        Self { pixels, centre: least.midpoint(greatest), scale }
    }

    fn pixel(&self, point: Vec3) -> Vec2 {
        (point.xz() - self.centre) * self.scale + SIDE as f32 / 2.0
    }

    fn path(&self, points: &[Vec3]) -> Option<Path> {
        let mut path = PathBuilder::new();
        for (place, &point) in points.iter().enumerate() {
            let Vec2 { x, y } = self.pixel(point);
            if place == 0 { path.move_to(x, y) } else { path.line_to(x, y) }
        }
        path.finish()
    }

    fn fill(&mut self, path: Option<Path>, rgb: Rgb) {
        if let Some(path) = path {
            self.pixels.fill_path(
                &path,
                &paint(rgb),
                FillRule::Winding,
                Transform::identity(),
                None,
            );
        }
    }

    fn stroke(&mut self, points: &[Vec3], rgb: Rgb) {
        let stroke = Stroke { width: 2.5, miter_limit: 1.0, ..Default::default() };
        // tiny-skia logs a warning for a path of no length.
        let has_length = points.iter().any(|point| point.xz().distance(points[0].xz()) > 0.01);
        if has_length && let Some(path) = self.path(points) {
            self.pixels.stroke_path(&path, &paint(rgb), &stroke, Transform::identity(), None);
        }
    }
}

fn colour([red, green, blue]: Rgb) -> Color {
    Color::from_rgba8(red, green, blue, 255)
}

/// Smoothing would show the seams between polygons.
fn paint(rgb: Rgb) -> Paint<'static> {
    let mut paint = Paint { anti_alias: false, ..Default::default() };
    paint.set_color(colour(rgb));
    paint
}
