//! One step of a policy, as TorchScript and as ONNX. `docs/export.md` describes the files.
//!
//! The network is defined only in `troupe-policy`. The TorchScript is a trace of it, and the ONNX a
//! translation of that file.

mod manifest;
mod onnx;
mod script;

use anyhow::Result;
use tch::{Device, Tensor};
use troupe_common::wire::printable_json;
use troupe_policy::{Inputs, Policy, categorical, host};
use troupe_store::Checkpoint;

use self::manifest::Manifest;

/// Axes whose sizes differ between two batches are those of the batch.
const EXAMPLE_ROWS: [usize; 2] = [2, 3];

pub struct Export {
    pub manifest: String,
    pub torchscript: Vec<u8>,
    interface: Manifest,
}

impl Export {
    pub fn new(checkpoint: &Checkpoint) -> Result<Self> {
        let Checkpoint { config, spaces, .. } = checkpoint;
        let mut policy = Policy::traceable(&config.network, spaces)?;
        policy.parameters().load(&checkpoint.policy_arrays())?;
        let interface = Manifest::new(checkpoint);
        let manifest = printable_json(&serde_json::to_string_pretty(&interface)?) + "\n";

        let rows = EXAMPLE_ROWS[0];
        let inputs = examples(&interface, rows);
        let (observations, state) = inputs.split_at(spaces.observation().leaves().len());
        let no_state = Tensor::new();
        let mut step = || {
            let (has_memory, state) = (!state.is_empty(), state.first().unwrap_or(&no_state));
            let step = policy.step(&Inputs { observations, state, mask: &vec![true; rows] });
            let actions = categorical::likeliest_actions(&step.logits) + spaces.first_action();
            [actions, step.values, step.logits]
                .into_iter()
                .chain(has_memory.then_some(step.state))
                .collect()
        };
        let names: Vec<_> = interface.inputs.iter().map(|input| input.name.as_str()).collect();
        let torchscript =
            script::trace(&inputs, &names, interface.outputs.len(), &manifest, &mut step)?;
        Ok(Self { manifest, torchscript, interface })
    }

    pub fn onnx(&self) -> Result<Vec<u8>> {
        let [small, large] = EXAMPLE_ROWS
            .map(|rows| script::unfold(&self.torchscript, &examples(&self.interface, rows)));
        onnx::translate(&small?, &large?, &self.interface, &self.manifest)
    }
}

fn examples(interface: &Manifest, rows: usize) -> Vec<Tensor> {
    let zeros = |input: &manifest::Port| {
        let shape = host::sizes(&[&[rows], &input.shape[..]].concat());
        Tensor::zeros(shape, (host::kind_of(input.dtype), Device::Cpu))
    };
    interface.inputs.iter().map(zeros).collect()
}
