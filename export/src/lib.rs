//! One step of a policy, as TorchScript and as ONNX. `docs/export.md` describes the files.
//!
//! The network is defined only in `troupe-policy`. The TorchScript is a trace of it, and the ONNX a
//! translation of that file.

mod manifest;
mod onnx;
mod script;

use anyhow::Result;
use tch::kind::FLOAT_CPU;
use tch::{Device, Tensor};
use troupe_common::space::Leaf;
use troupe_common::spaces::Spaces;
use troupe_common::wire::printable_json;
use troupe_policy::{Inputs, Policy, distribution, host};
use troupe_store::Checkpoint;

use self::manifest::Manifest;
use self::script::Splice;

/// Axes whose sizes differ between two batches are those of the batch.
const EXAMPLE_ROWS: [usize; 2] = [2, 3];

pub struct Export {
    pub manifest: String,
    pub torchscript: Vec<u8>,
    interface: Manifest,
    spaces: Spaces,
}

impl Export {
    pub fn new(checkpoint: &Checkpoint) -> Result<Self> {
        let Checkpoint { config, spaces, .. } = checkpoint;
        let mut policy = Policy::traceable(&config.network, spaces)?;
        policy.parameters().load(&checkpoint.policy_arrays())?;
        let interface = Manifest::new(checkpoint);
        let manifest = printable_json(&serde_json::to_string_pretty(&interface)?) + "\n";

        let (rows, layout) = (EXAMPLE_ROWS[0], spaces.layout());
        let mut inputs = examples(&interface, spaces, rows);
        let mut names: Vec<_> = interface.inputs.iter().map(|input| input.name.as_str()).collect();
        let mut observed = spaces.roles().len();
        let splice = policy.custom_encoder().map(|encoder| {
            inputs.insert(observed, Tensor::zeros([rows as i64, encoder.width as i64], FLOAT_CPU));
            names.insert(observed, "encoded");
            observed += 1;
            Splice::new(&encoder.module, encoder.inputs.clone(), observed - 1)
        });
        let (observations, state) = inputs.split_at(observed);
        let (no_state, likeliest) = (Tensor::new(), distribution::likeliest(layout));
        let mut step = || {
            let (has_memory, state) = (!state.is_empty(), state.first().unwrap_or(&no_state));
            let step = policy.step(&Inputs { observations, state, mask: &vec![true; rows] });
            let shaped = |(action, (_, leaf)): (Tensor, &(String, Leaf))| {
                action.reshape([&[-1], &host::sizes(leaf.shape())[..]].concat())
            };
            let mut outputs = Vec::from_iter(
                likeliest(&step.distribution).into_iter().zip(spaces.action().leaves()).map(shaped),
            );
            let [logits, means, log_stds] = distribution::split(layout, &step.distribution);
            outputs.push(step.values);
            outputs.extend(
                [logits, means, log_stds.exp()].into_iter().filter(|part| part.numel() > 0),
            );
            outputs.extend(has_memory.then_some(step.state));
            outputs
        };
        let torchscript = script::trace(
            &inputs,
            &names,
            interface.outputs.len(),
            splice.transpose()?,
            &manifest,
            &mut step,
        )?;
        Ok(Self { manifest, torchscript, interface, spaces: spaces.clone() })
    }

    pub fn onnx(&self) -> Result<Vec<u8>> {
        let [small, large] = EXAMPLE_ROWS.map(|rows| {
            script::unfold(&self.torchscript, &examples(&self.interface, &self.spaces, rows))
        });
        onnx::translate(&small?, &large?, &self.interface, &self.manifest)
    }
}

fn examples(interface: &Manifest, spaces: &Spaces, rows: usize) -> Vec<Tensor> {
    let leaves = spaces.observation().leaves();
    let blanks = leaves.iter().map(|(_, leaf)| host::blank_tensor(leaf, rows));
    let zeros = |input: &manifest::Port| {
        let shape = host::sizes(&[&[rows], &input.shape[..]].concat());
        Tensor::zeros(shape, (host::kind_of(input.dtype), Device::Cpu))
    };
    blanks.chain(interface.inputs[leaves.len()..].iter().map(zeros)).collect()
}
