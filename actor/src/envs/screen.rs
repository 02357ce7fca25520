//! Keeps NaN, infinity and impossible choices from the network, and marks the steps they spoil.

use std::ops::Range;

use troupe_common::rollout::{Invalid, Outcome};
use troupe_common::spaces::Spaces;

use super::memory::Arrays;

/// Names the env on a row, given its scene's id.
pub type Locate<'a> = &'a dyn Fn(usize, i32) -> String;

/// For one group.
pub struct Screen {
    /// Where the current observation was unusable, and has been blanked.
    is_blanked: Vec<bool>,
    /// Of the last step.
    pub is_broken: Vec<bool>,
    pub invalid: Invalid,
}

impl Screen {
    pub fn new(envs: usize) -> Self {
        Self {
            is_blanked: vec![false; envs],
            is_broken: vec![false; envs],
            invalid: Invalid::default(),
        }
    }

    /// For envs that have been made anew.
    pub fn forget(&mut self, rows: Range<usize>) {
        self.is_blanked[rows].fill(false);
    }

    /// `dead` are the rows of workers that have failed.
    pub fn check_step(
        &mut self,
        mut arrays: Arrays,
        dead: impl Iterator<Item = usize>,
        spaces: &Spaces,
        locate: Locate,
    ) {
        self.is_broken.copy_from_slice(&self.is_blanked);
        self.is_blanked.fill(false);
        for row in dead {
            (self.is_broken[row], arrays.outcomes[row], arrays.rewards[row]) =
                (true, Outcome::Running, 0.0);
        }
        self.check_observations(&mut arrays, spaces, locate);
        for (row, (reward, &outcome)) in
            arrays.rewards.iter_mut().zip(&*arrays.outcomes).enumerate()
        {
            let place = || locate(row, arrays.scene_ids[row]);
            if !reward.is_finite() {
                self.note(|| format!("{} gave a reward of {reward}", place()));
                (*reward, self.is_broken[row]) = (0.0, true);
            }
            // A step needs the value of what it led to, unless the task ended.
            self.is_broken[row] |= outcome == Outcome::Running && self.is_blanked[row];
            if outcome == Outcome::Truncated {
                for (input, ((path, leaf), data)) in
                    spaces.observation().leaves().iter().zip(&arrays.final_observations).enumerate()
                {
                    if let Some(value) =
                        spaces.find_invalid(input, &data[row * leaf.bytes()..][..leaf.bytes()])
                    {
                        self.note(|| format!("{} gave {value} in `{path}`", place()));
                        self.is_broken[row] = true;
                    }
                }
            }
        }
    }

    pub fn check_observations(&mut self, arrays: &mut Arrays, spaces: &Spaces, locate: Locate) {
        for (input, ((path, leaf), data)) in
            spaces.observation().leaves().iter().zip(&mut arrays.observations).enumerate()
        {
            if spaces.find_invalid(input, data).is_none() {
                continue;
            }
            for (row, data) in data.chunks_exact_mut(leaf.bytes()).enumerate() {
                if let Some(value) = spaces.find_invalid(input, data) {
                    let place = || locate(row, arrays.scene_ids[row]);
                    self.note(|| format!("{} gave {value} in `{path}`, a {leaf}", place()));
                    leaf.blank(data);
                    self.is_blanked[row] = true;
                }
            }
        }
    }

    fn note(&mut self, describe: impl FnOnce() -> String) {
        if self.invalid.count == 0 {
            self.invalid.first = describe();
        }
        self.invalid.count += 1;
    }
}
