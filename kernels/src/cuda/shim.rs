//! The parts of libtorch's CUDA interface that tch lacks. Like tch's, these panic where libtorch throws.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use tch::{Device, Tensor};

unsafe extern "C" {
    safe fn troupe_allow_tf32(is_allowed: bool);
    safe fn troupe_pinned_bytes(count: i64, bytes: &mut *mut c_void) -> Error;
    safe fn troupe_current_stream(device: c_int, stream: &mut *mut c_void) -> Error;
    fn troupe_graph_begin(device: c_int, sibling: *mut c_void, begun: &mut *mut c_void) -> Error;
    fn troupe_graph_end(graph: *mut c_void) -> Error;
    fn troupe_graph_replay(graph: *mut c_void) -> Error;
    fn troupe_graph_free(graph: *mut c_void);
}

/// An exception's text, or null.
#[must_use]
#[repr(transparent)]
struct Error(*const c_char);

impl Error {
    fn raise(self) {
        // SAFETY: it comes from `strdup`, and is never freed.
        assert!(self.0.is_null(), "{}", unsafe { CStr::from_ptr(self.0) }.to_string_lossy());
    }
}

/// For the whole process: whether cuBLAS and cuDNN may keep only ten bits of each factor.
pub fn allow_tf32(is_allowed: bool) {
    troupe_allow_tf32(is_allowed);
}

/// Unset host memory that a GPU can read and write by itself.
pub fn pinned_bytes(count: usize) -> Tensor {
    let mut bytes = null_mut();
    troupe_pinned_bytes(count as i64, &mut bytes).raise();
    // SAFETY: it is a new tensor, which nothing else owns.
    unsafe { Tensor::from_ptr(bytes.cast()) }
}

pub(super) fn index_of(device: Device) -> c_int {
    let Device::Cuda(index) = device else { panic!("{device:?} is not a GPU") };
    index as c_int
}

/// The one that libtorch queues this thread's work on.
pub(super) fn current_stream(device: Device) -> *mut c_void {
    let mut stream = null_mut();
    troupe_current_stream(index_of(device), &mut stream).raise();
    stream
}

/// Recorded work for a GPU.
pub(super) struct Graph(*mut c_void);

impl Graph {
    /// Records what `work` queues, and runs none of it. Siblings share their scratch memory.
    pub fn capture<T>(
        device: Device,
        sibling: Option<&Self>,
        work: impl FnOnce() -> T,
    ) -> (Self, T) {
        let (mut graph, sibling) = (null_mut(), sibling.map_or(null_mut(), |sibling| sibling.0));
        // SAFETY: the sibling is alive, or null.
        unsafe { troupe_graph_begin(index_of(device), sibling, &mut graph) }.raise();
        let (graph, result) = (Self(graph), work());
        // SAFETY: it was begun on this thread.
        unsafe { troupe_graph_end(graph.0) }.raise();
        (graph, result)
    }

    /// Whatever the work used and did not allocate must still be alive.
    pub fn replay(&self) {
        // SAFETY: its capture has ended. It touches only the GPU's memory.
        unsafe { troupe_graph_replay(self.0) }.raise();
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: nothing else owns it.
        unsafe { troupe_graph_free(self.0) }
    }
}
