//! The arrays through which workers get actions and give results.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use memmap2::{MmapMut, MmapOptions};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::Serialize;
use troupe_common::rollout::Outcome;
use troupe_common::spaces::Spaces;

/// A cache line, which is also enough for any dtype.
const ALIGNMENT: usize = 64;

/// An anonymous file that child processes inherit. Unlike one in /dev/shm, it cannot be left
/// behind, and Docker does not limit it to 64 MB.
pub fn create() -> io::Result<File> {
    Ok(memfd_create("troupe-envs", MemfdFlags::empty())?.into())
}

/// Where one group's arrays are: byte offsets from `start`, which is an offset in the file.
#[derive(Clone, Serialize)]
pub struct Layout {
    envs: usize,
    start: usize,
    actions: Vec<usize>,
    rewards: usize,
    outcomes: usize,
    scenes: usize,
    observations: Vec<usize>,
    final_observations: Vec<usize>,
}

/// A group between steps. Every array has one row for each env.
pub struct View<'a> {
    /// What the next actions are to be chosen on, leaf by leaf. Envs reset themselves, so after an
    /// ending this is the next episode's first observation, unless the next step is void.
    pub observations: Vec<&'a [u8]>,
    /// The scene that each of `observations` is in; negative where unknown.
    pub scene_ids: &'a [i32],
    /// Of the last step.
    pub rewards: &'a [f32],
    pub outcomes: &'a [Outcome],
    /// Meaningful only where the last step ended an episode.
    pub final_observations: Vec<&'a [u8]>,
    /// Where the last step must not be trained on, whatever its outcome.
    pub is_broken: &'a [bool],
}

/// What workers write, as [`View`] describes it.
pub struct Arrays<'a> {
    /// The last, as the envs took them.
    pub actions: Vec<&'a mut [u8]>,
    pub rewards: &'a mut [f32],
    pub outcomes: &'a mut [Outcome],
    pub scene_ids: &'a mut [i32],
    pub observations: Vec<&'a mut [u8]>,
    pub final_observations: Vec<&'a mut [u8]>,
}

pub struct GroupMemory {
    layout: Layout,
    /// Of one observation.
    leaf_bytes: Vec<usize>,
    action_bytes: Vec<usize>,
    map: MmapMut,
    /// Whether workers may be writing.
    is_lent: bool,
}

/// Sizes `file` for groups of the given numbers of envs. No earlier mapping may still be in use.
pub fn map_groups(file: &File, groups: &[usize], spaces: &Spaces) -> io::Result<Vec<GroupMemory>> {
    let [leaf_bytes, action_bytes] = [spaces.observation(), spaces.action()]
        .map(|schema| Vec::from_iter(schema.leaves().iter().map(|(_, leaf)| leaf.bytes())));
    let mut start = 0;
    let map_group = |&envs: &usize| {
        let mut len = 0;
        let mut place = |row_bytes: usize| {
            let offset = len;
            len += (envs * row_bytes).next_multiple_of(ALIGNMENT);
            offset
        };
        let layout = Layout {
            envs,
            start,
            actions: action_bytes.iter().copied().map(&mut place).collect(),
            rewards: place(size_of::<f32>()),
            outcomes: place(size_of::<u8>()),
            scenes: place(size_of::<i32>()),
            observations: leaf_bytes.iter().copied().map(&mut place).collect(),
            final_observations: leaf_bytes.iter().copied().map(&mut place).collect(),
        };
        start += len;
        file.set_len(start as u64)?;
        // SAFETY: only this actor's workers share the file, and they write to a group's part only
        // between a request and its reply, when `is_lent` keeps this process from looking.
        let map = unsafe { MmapOptions::new().offset(layout.start as u64).len(len).map_mut(file)? };
        Ok(GroupMemory {
            layout,
            leaf_bytes: leaf_bytes.clone(),
            action_bytes: action_bytes.clone(),
            map,
            is_lent: false,
        })
    };
    groups.iter().map(map_group).collect()
}

impl GroupMemory {
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Writes the actions, and leaves the memory to the workers.
    pub fn lend(&mut self, actions: &[Vec<u8>]) {
        assert!(!self.is_lent);
        for ((&offset, bytes), leaf) in
            self.layout.actions.iter().zip(&self.action_bytes).zip(actions)
        {
            self.map[offset..][..self.layout.envs * bytes].copy_from_slice(leaf);
        }
        self.is_lent = true;
    }

    pub fn take_back(&mut self) {
        self.is_lent = false;
    }

    /// Of a Discrete space. No worker writes these.
    pub fn actions(&self) -> &[i64] {
        bytemuck::cast_slice(
            &self.map[self.layout.actions[0]..][..self.layout.envs * size_of::<i64>()],
        )
    }

    /// Not for use while a Python process may be writing.
    pub fn arrays_mut(&mut self) -> Arrays<'_> {
        let (envs, mut rest) = (self.layout.envs, &mut self.map[..]);
        // In the order of their placing.
        let mut next = |row_bytes: usize| {
            let padded = rest.split_off_mut(..(envs * row_bytes).next_multiple_of(ALIGNMENT));
            &mut padded.expect("it was placed")[..envs * row_bytes]
        };
        Arrays {
            actions: self.action_bytes.iter().copied().map(&mut next).collect(),
            rewards: bytemuck::cast_slice_mut(next(size_of::<f32>())),
            outcomes: bytemuck::checked::cast_slice_mut(next(size_of::<u8>())),
            scene_ids: bytemuck::cast_slice_mut(next(size_of::<i32>())),
            observations: self.leaf_bytes.iter().copied().map(&mut next).collect(),
            final_observations: self.leaf_bytes.iter().copied().map(&mut next).collect(),
        }
    }

    pub fn view<'a>(&'a self, is_broken: &'a [bool]) -> View<'a> {
        assert!(!self.is_lent, "the group is in mid-step");
        let layout = &self.layout;
        let array =
            |offset: usize, row_bytes: usize| &self.map[offset..][..layout.envs * row_bytes];
        let leaves = |offsets: &[usize]| {
            offsets.iter().zip(&self.leaf_bytes).map(|(&at, &bytes)| array(at, bytes)).collect()
        };
        View {
            observations: leaves(&layout.observations),
            scene_ids: bytemuck::cast_slice(array(layout.scenes, size_of::<i32>())),
            rewards: bytemuck::cast_slice(array(layout.rewards, size_of::<f32>())),
            outcomes: bytemuck::checked::cast_slice(array(layout.outcomes, size_of::<u8>())),
            final_observations: leaves(&layout.final_observations),
            is_broken,
        }
    }
}
