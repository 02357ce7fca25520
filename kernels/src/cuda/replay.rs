//! Repeats work as a CUDA graph.
//!
//! A minibatch is hundreds of kernels, most of which take less time to run than to launch.

use tch::Tensor;

use super::shim::Graph;

/// For one piece of work, at a few shapes of its inputs.
#[derive(Default)]
pub struct Replay {
    recordings: Vec<Recording>,
    /// Of inputs that have been run as they are, which lets libraries load and choose their kernels.
    tried: Vec<Shapes>,
    /// How many of those may be recorded.
    ready: usize,
}

type Shapes = Vec<Vec<i64>>;

struct Recording {
    shapes: Shapes,
    graph: Graph,
    inputs: Vec<Input>,
    output: Tensor,
}

struct Input {
    /// What the graph reads.
    place: Tensor,
    /// What was last copied there, and its version at the time.
    source: Option<(Tensor, i64)>,
}

impl Replay {
    /// Gives `work(inputs)`. Every call must queue the same operations for the same shapes, on its inputs
    /// and on tensors that outlive this, and never wait for the GPU: it is not always called.
    pub fn run(&mut self, inputs: &[&Tensor], work: impl FnOnce(&[&Tensor]) -> Tensor) -> Tensor {
        let shapes: Shapes = inputs.iter().map(|input| input.size()).collect();
        if !self.tried[..self.ready].contains(&shapes) {
            if !self.tried.contains(&shapes) {
                self.tried.push(shapes);
            }
            return work(inputs);
        }
        let known = self.recordings.iter().position(|recording| recording.shapes == shapes);
        let recording = known.unwrap_or_else(|| {
            let places = Vec::from_iter(inputs.iter().map(|input| input.empty_like()));
            let sibling = self.recordings.first().map(|recording| &recording.graph);
            let (graph, output) =
                Graph::capture(inputs[0].device(), sibling, || work(&Vec::from_iter(&places)));
            let inputs = places.into_iter().map(|place| Input { place, source: None }).collect();
            self.recordings.push(Recording { shapes, graph, inputs, output });
            self.recordings.len() - 1
        });
        let recording = &mut self.recordings[recording];
        recording.inputs.iter_mut().zip(inputs).for_each(|(input, source)| input.fill(source));
        recording.graph.replay();
        recording.output.copy()
    }

    /// From now on, the shapes seen so far are replayed. Recording none before all have been seen keeps
    /// the GPU from holding the memory of a graph and of a plain run at once.
    pub fn settle(&mut self) {
        self.ready = self.tried.len();
    }
}

impl Input {
    fn fill(&mut self, source: &Tensor) {
        let version = source.internal_version();
        if !self
            .source
            .as_ref()
            .is_some_and(|(last, then)| last.is_set_to(source) && *then == version)
        {
            self.place.copy_(source);
            self.source = Some((source.shallow_clone(), version));
        }
    }
}
