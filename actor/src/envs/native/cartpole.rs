//! The cart-pole of Barto, Sutton and Anderson (1983), with the constants of Gymnasium's CartPole-v1.

use anyhow::Result;
use rand::{RngExt, SeedableRng};
use serde::Deserialize;
use troupe_common::rollout::Outcome;
use troupe_common::space::{DType, Leaf};
use troupe_common::spaces::SpaceTrees;
use troupe_common::tree::Tree;
use troupe_policy::Rng;

use super::{Env, Factory};
use crate::envs::Unit;

// In SI units.
const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = 1.1;
const HALF_POLE: f64 = 0.5;
const PUSH: f64 = 10.0;
const TIME_STEP: f64 = 0.02;
const MAX_POSITION: f64 = 2.4;
const MAX_ANGLE: f64 = 12f64.to_radians();
const MAX_STEPS: u32 = 500;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    hide_velocities: bool,
}

impl Factory for Settings {
    fn spaces(&self) -> SpaceTrees {
        let shape = vec![if self.hide_velocities { 2 } else { 4 }];
        SpaceTrees {
            has_mask: false,
            observation: Tree::Leaf(Leaf::Box {
                dtype: DType::Float32,
                shape,
                low: None,
                high: None,
            }),
            action: Tree::Leaf(Leaf::Discrete { n: 2, start: 0 }),
        }
    }

    fn make(&self, unit: &Unit) -> Result<Box<dyn Env>> {
        let rng = Rng::seed_from_u64(unit.seed as u64);
        Ok(Box::new(CartPole { settings: *self, rng, state: [0.0; 4], steps: 0 }))
    }
}

struct CartPole {
    settings: Settings,
    rng: Rng,
    /// The cart's position and its rate, then the pole's angle and its rate.
    state: [f64; 4],
    steps: u32,
}

impl Env for CartPole {
    fn reset(&mut self) -> Result<Option<u32>> {
        self.state = std::array::from_fn(|_| self.rng.random_range(-0.05..0.05));
        self.steps = 0;
        Ok(None)
    }

    fn step(&mut self, action: i64) -> Result<(f32, Outcome)> {
        let [_, velocity, angle, spin] = self.state;
        let (sin, cos) = angle.sin_cos();
        let force = if action == 0 { -PUSH } else { PUSH };
        let thrust = (force + POLE_MASS * HALF_POLE * spin * spin * sin) / TOTAL_MASS;
        let inertia = HALF_POLE * (4.0 / 3.0 - POLE_MASS * cos * cos / TOTAL_MASS);
        let spin_rate = (GRAVITY * sin - cos * thrust) / inertia;
        let acceleration = thrust - POLE_MASS * HALF_POLE * spin_rate * cos / TOTAL_MASS;
        for (value, rate) in self.state.iter_mut().zip([velocity, acceleration, spin, spin_rate]) {
            *value += TIME_STEP * rate;
        }
        self.steps += 1;
        let outcome = if self.state[0].abs() > MAX_POSITION || self.state[2].abs() > MAX_ANGLE {
            Outcome::Terminated
        } else if self.steps == MAX_STEPS {
            Outcome::Truncated
        } else {
            Outcome::Running
        };
        Ok((1.0, outcome))
    }

    fn prepare(&mut self, seed: usize, _: Option<u64>) {
        self.rng = Rng::seed_from_u64(seed as u64);
    }

    fn observe(&self, leaves: &mut [Vec<u8>]) {
        let shown = self.state.iter().step_by(if self.settings.hide_velocities { 2 } else { 1 });
        leaves[0].extend(shown.flat_map(|&value| (value as f32).to_le_bytes()));
    }
}
