//! One episode: motion, sensors, reward and measures.

use glam::{Quat, Vec3};

use crate::dataset::Episode;
use crate::navmesh::NavMesh;

/// Metres.
const STRIDE: f32 = 0.25;
const TURN: f32 = 10f32.to_radians();
const STEP_REWARD: f32 = -0.01;
const SUCCESS_REWARD: f32 = 2.5;
/// Metres, along each axis. Habitat measures the distance anew only after a greater move.
const LEAST_MOVE: f32 = 1e-4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Stop,
    Forward,
    Left,
    Right,
}

impl Action {
    /// By number.
    pub const ALL: [Self; 4] = [Self::Stop, Self::Forward, Self::Left, Self::Right];
}

#[derive(Clone, Copy)]
pub struct Rules {
    /// Whether an agent that meets a wall goes on along it.
    pub sliding: bool,
    pub max_steps: u64,
    pub success_distance: f32,
}

impl Default for Rules {
    fn default() -> Self {
        Self { sliding: true, max_steps: 500, success_distance: 0.2 }
    }
}

/// An agent's attempt at an episode. Every number in it is finite.
pub struct Walk {
    rules: Rules,
    pub episode: Episode,
    /// Of its feet.
    pub position: Vec3,
    pub rotation: Quat,
    /// To the goal, along the navmesh.
    pub distance: f32,
    pub steps: u64,
    pub has_stopped: bool,
    /// In its last step.
    pub has_collided: bool,
    pub collisions: u32,
    first_distance: f32,
    travelled: f32,
}

/// To the nearest goal that can be reached.
pub fn distance(navmesh: &NavMesh, from: Vec3, episode: &Episode) -> Option<f32> {
    episode.goals.iter().filter_map(|goal| navmesh.distance(from, goal.position)).reduce(f32::min)
}

impl Walk {
    /// `None` if no goal can be reached.
    pub fn new(navmesh: &NavMesh, episode: Episode, rules: Rules) -> Option<Self> {
        let distance = distance(navmesh, episode.start_position, &episode)?;
        Some(Self {
            rules,
            position: episode.start_position,
            rotation: episode.start_rotation,
            episode,
            distance,
            steps: 0,
            has_stopped: false,
            has_collided: false,
            collisions: 0,
            first_distance: distance,
            travelled: 0.0,
        })
    }

    /// Gives the reward.
    pub fn step(&mut self, navmesh: &NavMesh, action: Action) -> f32 {
        let (start, before) = (self.position, self.distance);
        self.steps += 1;
        let (stride, turn) = match action {
            Action::Stop => {
                (self.has_stopped, self.has_collided) = (true, false);
                return STEP_REWARD + SUCCESS_REWARD * self.success();
            }
            Action::Forward => (STRIDE, 0.0),
            Action::Left => (0.0, TURN),
            Action::Right => (0.0, -TURN),
        };
        if turn != 0.0 {
            self.rotation = turned(self.rotation, turn);
        }
        // Even a turn goes through the navmesh, and so puts an agent that began off it onto it.
        let target = start - backwards(self.rotation) * stride;
        let end = navmesh.step(start, target, self.rules.sliding);
        self.position = target + (end - target);
        self.has_collided = end.distance_squared(start) + 1e-5 < target.distance_squared(start);
        self.collisions += u32::from(self.has_collided);
        self.travelled += self.position.distance(start);
        if !self.position.abs_diff_eq(start, LEAST_MOVE) {
            // Where the search gives up, Habitat's reward is infinite.
            self.distance = distance(navmesh, self.position, &self.episode).unwrap_or(before);
        }
        STEP_REWARD + (before - self.distance)
    }

    pub fn is_over(&self) -> bool {
        self.has_stopped || self.steps >= self.rules.max_steps
    }

    /// The goal's distance as seen from above, and its bearing in radians, positive to the left.
    pub fn point_goal(&self) -> [f32; 2] {
        let offset = self.rotation.inverse() * (self.episode.goals[0].position - self.position);
        [offset.x.hypot(offset.z), -bearing(offset)]
    }

    /// Metres ahead of the start and to its right, as the agent faced then.
    pub fn gps(&self) -> [f32; 2] {
        let Episode { start_position, start_rotation, .. } = self.episode;
        let offset = start_rotation.inverse() * (self.position - start_position);
        [-offset.z, offset.x]
    }

    /// Radians turned since the start, positive to the left.
    pub fn compass(&self) -> f32 {
        bearing(self.rotation.inverse() * self.episode.start_rotation * Vec3::NEG_Z)
    }

    pub fn success(&self) -> f32 {
        f32::from(self.has_stopped && self.distance < self.rules.success_distance)
    }

    /// Success weighted by path length (Anderson et al. 2018).
    pub fn spl(&self) -> f32 {
        self.success() * self.efficiency()
    }

    /// With progress in place of success.
    pub fn soft_spl(&self) -> f32 {
        let remaining = if self.distance > 0.0 { self.distance / self.first_distance } else { 0.0 };
        (1.0 - remaining).max(0.0) * self.efficiency()
    }

    fn efficiency(&self) -> f32 {
        if self.travelled > self.first_distance {
            self.first_distance / self.travelled
        } else {
            1.0
        }
    }
}

// These two round exactly as Habitat does. Without sliding, the last bit of a position can decide
// whether a wall holds the agent that stands against it.

fn turned(rotation: Quat, angle: f32) -> Quat {
    let ([x, y, z, w], (sin, cos)) = (rotation.to_array(), (angle / 2.0).sin_cos());
    let turned = [cos * x - z * sin, w * sin + cos * y, cos * z + x * sin, w * cos - y * sin];
    let length = turned.iter().map(|part| part * part).sum::<f32>().sqrt();
    Quat::from_array(turned.map(|part| part / length))
}

fn backwards(rotation: Quat) -> Vec3 {
    let [x, y, z, w] = rotation.to_array();
    Vec3::new(2.0 * x * z + 2.0 * y * w, 2.0 * y * z - 2.0 * x * w, 1.0 - 2.0 * x * x - 2.0 * y * y)
}

/// Positive to the right.
fn bearing(direction: Vec3) -> f32 {
    direction.x.atan2(-direction.z)
}
