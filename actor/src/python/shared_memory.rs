//! The arrays through which hosts get actions and give results.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use memmap2::{MmapMut, MmapOptions};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::Serialize;
use troupe_common::schema::Schema;

use crate::shard::View;

/// A cache line, which is also enough for any dtype.
const ALIGNMENT: usize = 64;

/// An anonymous file that child processes inherit. Unlike one in /dev/shm, it cannot be left
/// behind, and Docker does not limit it to 64 MB.
pub fn create() -> io::Result<File> {
    Ok(memfd_create("troupe-envs", MemfdFlags::empty())?.into())
}

/// Where one group's arrays are: byte offsets from `start`, which is an offset in the file.
#[derive(Serialize)]
pub struct Layout {
    envs: usize,
    start: usize,
    actions: usize,
    rewards: usize,
    outcomes: usize,
    scenes: usize,
    observations: Vec<usize>,
    final_observations: Vec<usize>,
}

pub struct GroupMemory {
    layout: Layout,
    /// Of one observation.
    leaf_bytes: Vec<usize>,
    map: MmapMut,
    /// Whether hosts may be writing.
    is_lent: bool,
}

/// Sizes `file` for groups of the given numbers of envs. No earlier mapping may still be in use.
pub fn map_groups(file: &File, groups: &[usize], schema: &Schema) -> io::Result<Vec<GroupMemory>> {
    let leaf_bytes: Vec<_> = schema.leaves().iter().map(|(_, leaf)| leaf.bytes()).collect();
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
            actions: place(size_of::<i64>()),
            rewards: place(size_of::<f32>()),
            outcomes: place(size_of::<u8>()),
            scenes: place(size_of::<i32>()),
            observations: leaf_bytes.iter().copied().map(&mut place).collect(),
            final_observations: leaf_bytes.iter().copied().map(&mut place).collect(),
        };
        start += len;
        file.set_len(start as u64)?;
        // SAFETY: only this actor's hosts share the file, and they write to a group's part only
        // between a request and its reply, when `is_lent` keeps this process from looking.
        let map = unsafe { MmapOptions::new().offset(layout.start as u64).len(len).map_mut(file)? };
        Ok(GroupMemory { layout, leaf_bytes: leaf_bytes.clone(), map, is_lent: false })
    };
    groups.iter().map(map_group).collect()
}

impl GroupMemory {
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Writes the actions, and leaves the memory to the hosts.
    pub fn lend(&mut self, actions: &[i64]) {
        assert!(!self.is_lent && actions.len() == self.layout.envs);
        self.map[self.layout.actions..][..size_of_val(actions)]
            .copy_from_slice(bytemuck::cast_slice(actions));
        self.is_lent = true;
    }

    pub fn take_back(&mut self) {
        self.is_lent = false;
    }

    pub fn view(&self) -> View<'_> {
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
        }
    }
}
