//! Mutated files are refused or work. They never panic, hang or take much memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use glam::{Quat, Vec3};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use troupe_pointnav::depth::{Camera, Model};
use troupe_pointnav::mesh;
use troupe_pointnav::navmesh::NavMesh;

use crate::house;

thread_local!(static ALLOCATED: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it only passes each call on.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get().saturating_add(layout.size()));
        // SAFETY: the caller's promises hold for this too.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Half of them fall in the headers, where the counts are.
fn edits() -> impl Strategy<Value = Vec<(bool, Index, u32)>> {
    let extremes = [0, 1, 0x7fff, 0x8000, u32::MAX, f32::INFINITY.to_bits(), 9e4f32.to_bits()];
    let word = prop_oneof![any::<u32>(), 0..300u32, select(extremes.to_vec())];
    prop::collection::vec((any::<bool>(), any::<Index>(), word), 1..6)
}

fn mutated(extension: &str, edits: &[(bool, Index, u32)]) -> Vec<u8> {
    let mut bytes = std::fs::read(house(extension)).unwrap();
    for (is_in_header, place, word) in edits {
        let start = 4 * place.index(if *is_in_header { 51 } else { bytes.len() / 4 });
        bytes[start..start + 4].copy_from_slice(&word.to_le_bytes());
    }
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_mutated_navmesh(edits in edits(), ends in prop::collection::vec([0f32..12.0, 0f32..4.0, 0f32..9.0], 12)) {
        let bytes = mutated("navmesh", &edits);
        ALLOCATED.set(0);
        let parsed = NavMesh::parse(&bytes);
        prop_assert!(ALLOCATED.get() < 30 * bytes.len());
        let Ok(navmesh) = parsed else { return Ok(()) };
        for pair in ends.windows(2) {
            let [start, goal] = [pair[0], pair[1]].map(Vec3::from);
            prop_assert!(navmesh.distance(start, goal).is_none_or(f32::is_finite));
            prop_assert!([true, false].iter().all(|&slides| navmesh.step(start, goal, slides).is_finite()));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_mutated_mesh(edits in edits()) {
        let file = tempfile::NamedTempFile::with_suffix(".glb").unwrap();
        std::fs::write(&file, mutated("glb", &edits)).unwrap();
        let Ok(triangles) = mesh::load(file.path()) else { return Ok(()) };
        let mut camera = Camera::new(9, 20);
        let frame = camera.render(&Model::new(&triangles), Vec3::new(4.0, 0.2, 8.0), Quat::IDENTITY);
        prop_assert!(frame.iter().all(|depth| *depth >= 0.0));
    }
}

#[test]
fn a_navmesh_that_is_cut_anywhere_is_refused() {
    let bytes = std::fs::read(house("navmesh")).unwrap();
    assert!(NavMesh::parse(&bytes).is_ok());
    assert!((0..bytes.len()).all(|length| NavMesh::parse(&bytes[..length]).is_err()));
}

#[test]
fn version_1_lacks_only_the_settings() {
    let bytes = std::fs::read(house("navmesh")).unwrap();
    let older = [&bytes[..4], &1u32.to_le_bytes(), &bytes[8..40], &bytes[96..]].concat();
    let (start, goal) = (Vec3::new(4.0, 3.0, 3.0), Vec3::new(9.2, 3.0, 6.1));
    let [older, newer] =
        [older, bytes].map(|file| NavMesh::parse(&file).unwrap().distance(start, goal));
    assert!(older.is_some() && older == newer);
}
