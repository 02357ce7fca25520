//! What a caller must know of an exported policy.

use serde::Serialize;
use serde_json::{Value, json};
use troupe_common::space::{Choice, DType, Leaf};
use troupe_store::Checkpoint;

const FORMAT: u32 = 1;
const RESET: &str = "Pass each call's `next_state` as the next one's `state`. When an episode \
    begins, fill its row of `state` with `initial_value`.";

#[derive(Serialize)]
pub struct Manifest {
    troupe_export_format: u32,
    run: String,
    step: u64,
    env: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Absent without memory.
    state: Option<State>,
}

#[derive(Serialize)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    /// Of one row.
    pub shape: Vec<usize>,
    /// Inclusive: one for all elements or a flat list, with null where there is no bound.
    low: Value,
    high: Value,
}

#[derive(Serialize)]
struct State {
    shape: Vec<usize>,
    initial_value: f32,
    reset: &'static str,
}

impl Manifest {
    pub fn new(Checkpoint { config, spaces, counters, .. }: &Checkpoint) -> Self {
        let mut inputs: Vec<_> = spaces.observation().leaves().iter().map(Port::of_leaf).collect();
        let mut outputs: Vec<_> = spaces.action().leaves().iter().map(Port::of_leaf).collect();
        outputs.push(Port::floats("value", &[]));
        let layout = spaces.layout();
        let distribution = [
            ("logits", layout.options()),
            ("mean", layout.reals.len()),
            ("std", layout.reals.len()),
        ];
        let present = distribution.into_iter().filter(|&(_, width)| width > 0);
        outputs.extend(present.map(|(name, width)| Port::floats(name, &[width])));
        let shape = vec![config.network.state_rows(), config.network.hidden];
        let has_memory = shape[0] > 0;
        if has_memory {
            inputs.push(Port::floats("state", &shape));
            outputs.push(Port::floats("next_state", &shape));
        }
        Self {
            troupe_export_format: FORMAT,
            run: counters.run.clone(),
            step: counters.step,
            env: config.env.name().to_owned(),
            inputs,
            outputs,
            state: has_memory.then_some(State { shape, initial_value: 0.0, reset: RESET }),
        }
    }
}

impl Port {
    fn of_leaf((path, leaf): &(String, Leaf)) -> Self {
        let [low, high] = match leaf {
            Leaf::Box { low, high, .. } => [json!(low), json!(high)],
            Leaf::Continuous { low, high, .. } => [json!(low), json!(high)],
            Leaf::MultiBinary { .. } => [json!(0), json!(1)],
            &Leaf::Discrete { n, start } => [json!(start), json!(Choice { n, start }.last())],
            Leaf::MultiDiscrete { choices, .. } => [
                choices.iter().map(|choice| choice.start).collect(),
                choices.iter().map(|choice| choice.last()).collect(),
            ],
        };
        Self { name: path.clone(), dtype: leaf.dtype(), shape: leaf.shape().into(), low, high }
    }

    fn floats(name: &str, shape: &[usize]) -> Self {
        Self {
            name: name.into(),
            dtype: DType::Float32,
            shape: shape.into(),
            low: Value::Null,
            high: Value::Null,
        }
    }
}
