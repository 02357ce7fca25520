//! A user's own encoder, from a TorchScript file.

use tch::{CModule, Device, Kind, TchError, Tensor};
use troupe_common::config::NetworkConfig;
use troupe_common::space::Leaf;
use troupe_common::spaces::{Role, Spaces};

use crate::init::Init;
use crate::parameters::{Layout, Parameters, Slot};
use crate::runtime::without_backtrace;
use crate::{NetworkError, host};

const TRIAL_ROWS: [usize; 3] = [2, 3, 1];

pub struct CustomEncoder {
    pub module: CModule,
    /// The places of its arguments among the inputs.
    pub inputs: Vec<usize>,
    pub width: usize,
    /// The module's own tensors, which are to become views of the flat buffer.
    trained: Vec<(Slot, Tensor)>,
}

impl CustomEncoder {
    pub(crate) fn new(
        layout: &mut Layout,
        config: &NetworkConfig,
        spaces: &Spaces,
        device: Device,
    ) -> Result<Self, NetworkError> {
        let unfit = |problem: String| NetworkError::Unfit(format!("`network.encoder`: {problem}"));
        let cause = |error: TchError| {
            without_backtrace(&error.to_string()).replace("Internal torch error: ", "")
        };
        let mut module = CModule::load_data_on_device(&mut &config.encoder_module[..], device)
            .map_err(|error| {
                unfit(format!("it is not a file of `torch.jit.save`: {}", cause(error)))
            })?;
        // Dropout and batch statistics would make the learner disagree with the actors.
        module.set_eval();
        let inputs = match &config.encoder_paths[..] {
            [] => (0..spaces.roles().len())
                .filter(|&input| matches!(spaces.roles()[input], Role::Observed(_)))
                .collect(),
            paths => paths
                .iter()
                .map(|path| spaces.find("network.encoder_paths", path))
                .collect::<Result<Vec<_>, _>>()?,
        };

        let leaves = || inputs.iter().map(|&input| &spaces.observation().leaves()[input]);
        let signature = Vec::from_iter(leaves().map(|(path, leaf)| {
            format!("`{path}`, {} [N] + {:?}", leaf.dtype().name(), leaf.shape())
        }))
        .join("; ");
        let (mut width, mut first) = (None, None);
        for rows in TRIAL_ROWS {
            let blanks = leaves().map(|(_, leaf)| trial_input(leaf, rows).to(device));
            let output = run(&module, &Vec::from_iter(blanks))
                .map_err(|error| unfit(format!("it fails on {signature}: {}", cause(error))))?;
            match (output.kind(), &output.size()[..]) {
                (Kind::Float, &[count, features])
                    if features > 0
                        && count == rows as i64
                        && *width.get_or_insert(features) == features => {}
                (kind, shape) => {
                    return Err(unfit(format!(
                        "it must give float32 [N, F], but gives {kind:?} {shape:?} for N = {rows}"
                    )));
                }
            }
            // A trace keeps the mode that it was made in, whatever `set_eval` says.
            if !first.get_or_insert_with(|| output.get(0)).allclose(
                &output.get(0),
                1e-2,
                1e-2,
                true,
            ) {
                return Err(unfit(
                    "it gives different results for one observation: call `.eval()` before tracing it".into(),
                ));
            }
        }

        let mut trained = Vec::new();
        for (name, tensor) in module.named_parameters().map_err(|error| unfit(cause(error)))? {
            let is_trained = tensor.requires_grad() && !config.freeze_encoder;
            let tensor = tensor.set_requires_grad(false);
            if is_trained && tensor.kind() != Kind::Float {
                return Err(unfit(format!(
                    "its `{name}` is {:?}, and only float32 can be trained",
                    tensor.kind()
                )));
            } else if is_trained {
                let shape = Vec::from_iter(tensor.size().into_iter().map(|size| size as usize));
                let init = Init::Given(host::to_vec(&tensor).into());
                trained.push((layout.parameter(format!("encoder.{name}"), &shape, init), tensor));
            }
        }
        Ok(Self { module, inputs, width: width.expect("it has been tried") as usize, trained })
    }

    pub(crate) fn attach(&self, parameters: &mut Parameters) {
        self.trained
            .iter()
            .for_each(|(slot, tensor)| parameters.adopt(*slot, tensor.shallow_clone()));
    }

    pub(crate) fn forward(
        &self,
        parameters: &Parameters,
        inputs: &[Tensor],
    ) -> Result<Tensor, TchError> {
        // A trace would fix the module's sizes and branches, so export puts it in afterwards.
        if parameters.is_traced {
            return Ok(inputs.last().expect("its result follows the inputs").shallow_clone());
        }
        // Copies, as a module may write to its arguments, and normalisers read them later.
        let arguments = Vec::from_iter(self.inputs.iter().map(|&input| inputs[input].copy()));
        run(&self.module, &arguments)
    }
}

/// Blank, but for ones after the first row where they are allowed, so that batch statistics show.
fn trial_input(leaf: &Leaf, rows: usize) -> Tensor {
    let input = host::blank_tensor(leaf, rows);
    if matches!(leaf, Leaf::Box { low, high, .. } if low.is_none_or(|low| low <= 1.0) && high.is_none_or(|high| high >= 1.0))
    {
        let _ = input.narrow(0, 1, rows as i64 - 1).fill_(1);
    }
    input
}

fn run(module: &CModule, arguments: &[Tensor]) -> Result<Tensor, TchError> {
    // The optimiser compiles anew for each shape of batch.
    tch::jit::set_graph_executor_optimize(false);
    module.forward_ts(arguments)
}
