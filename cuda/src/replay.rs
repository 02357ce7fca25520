//! CUDA graphs. A small network's update is hundreds of kernels that each take longer to launch than
//! to run, and a graph launches them all at once.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use tch::{Device, Tensor};

unsafe extern "C" {
    fn troupe_graph_begin(device: c_int, sibling: *mut c_void, made: &mut *mut c_void) -> Failure;
    fn troupe_graph_end(graph: *mut c_void) -> Failure;
    fn troupe_graph_replay(graph: *mut c_void) -> Failure;
    fn troupe_graph_free(graph: *mut c_void) -> Failure;
}

/// Null for none.
type Failure = *const c_char;

/// Does one piece of work many times, with a graph for each set of input shapes.
#[derive(Default)]
pub struct Replayer {
    /// The shapes that have come once. Libraries set themselves up on a first call, which a graph
    /// cannot record.
    rehearsed: Vec<Vec<Vec<i64>>>,
    graphs: Vec<Graph>,
}

struct Graph {
    handle: *mut c_void,
    /// A graph reads and writes fixed addresses.
    inputs: Vec<Tensor>,
    output: Tensor,
}

impl Replayer {
    /// Gives what `work(inputs)` gives, and on the CPU simply calls it.
    ///
    /// On a GPU it is called at most twice for each set of shapes. So it must always queue the same
    /// operations, read nothing back to the host, and change other tensors only in place. Those
    /// must outlive the last call of this.
    pub fn run(&mut self, inputs: Vec<Tensor>, work: impl FnOnce(&[Tensor]) -> Tensor) -> Tensor {
        let Device::Cuda(device) = inputs[0].device() else { return work(&inputs) };
        let shapes: Vec<_> = inputs.iter().map(Tensor::size).collect();
        if !self.rehearsed.contains(&shapes) {
            self.rehearsed.push(shapes);
            return work(&inputs);
        }
        let fits = |graph: &Graph| graph.inputs.iter().map(Tensor::size).eq(shapes.iter().cloned());
        let index = self.graphs.iter().position(fits).unwrap_or_else(|| {
            self.record(device, &inputs, work);
            self.graphs.len() - 1
        });
        let graph = &mut self.graphs[index];
        graph.inputs.iter_mut().zip(&inputs).for_each(|(fixed, given)| fixed.copy_(given));
        // SAFETY: the graph lives, and by this method's terms so does all that it touches.
        check(unsafe { troupe_graph_replay(graph.handle) });
        // The next replay of any of these graphs may overwrite it.
        graph.output.copy()
    }

    fn record(&mut self, device: usize, like: &[Tensor], work: impl FnOnce(&[Tensor]) -> Tensor) {
        let inputs: Vec<_> = like.iter().map(Tensor::empty_like).collect();
        let sibling = self.graphs.first().map_or(null_mut(), |graph| graph.handle);
        let mut handle = null_mut();
        // SAFETY: `sibling` is null, or a graph that lives.
        check(unsafe { troupe_graph_begin(device as c_int, sibling, &mut handle) });
        let output = work(&inputs);
        // SAFETY: `handle` has just been made.
        check(unsafe { troupe_graph_end(handle) });
        self.graphs.push(Graph { handle, inputs, output });
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        unsafe { troupe_graph_free(self.handle) };
    }
}

fn check(failure: Failure) {
    if !failure.is_null() {
        // SAFETY: the shim keeps the text until this thread's next failure.
        crate::fail(&unsafe { CStr::from_ptr(failure) }.to_string_lossy());
    }
}
