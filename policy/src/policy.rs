//! The whole network: encoder, recurrent core, and a head each for actions and values.

use tch::{Device, TchError, Tensor};
use troupe_common::config::{Memory, NetworkConfig};
use troupe_common::schema::SchemaError;
use troupe_common::spaces::Spaces;

use crate::custom::CustomEncoder;
use crate::encoder::Encoder;
use crate::head::ActionHead;
use crate::host;
use crate::linear::Linear;
use crate::parameters::{Layout, Parameters};
use crate::recurrent::{Cell, Pass, Path, Recurrent, Shape};
use crate::scale::Scale;

/// 4 GiB of weights; training needs four times that.
const MAX_PARAMETERS: i64 = 1 << 30;
/// The first values are zero, so that the first returns hold nothing but the env's own rewards.
const VALUE_GAIN: f64 = 0.0;

#[derive(Debug, thiserror::Error)]
pub enum NetworkError {
    #[error(
        "the network would have {0} parameters, and the limit is {MAX_PARAMETERS}: shrink the \
         `network` table or the observations"
    )]
    TooLarge(i64),
    #[error("{0}")]
    Unfit(String),
    #[error(transparent)]
    Schema(#[from] SchemaError),
}

/// T steps of N envs. Rows are time-major: row `t * N + n`.
pub struct Inputs<'a> {
    /// `[T * N, ..leaf shape]` for each input, raw and in its own dtype, on the policy's device.
    pub observations: &'a [Tensor],
    /// `[N, S, H]`, before the first step.
    pub state: &'a Tensor,
    /// `[T * N]`: false where an observation opens an episode.
    pub mask: &'a [bool],
}

/// What acting needs.
pub struct Step {
    /// `[T * N, P]`: the parameters of the [distribution](crate::distribution).
    pub distribution: Tensor,
    /// `[T * N]`, in units of reward.
    pub values: Tensor,
    /// `[N, S, H]`, after the last step.
    pub state: Tensor,
}

/// What training needs.
pub struct Unroll<'a> {
    /// `[T * N, P]`: the parameters of the [distribution](crate::distribution).
    pub distribution: Tensor,
    /// `[T * N]`, in the units of [`Policy::value_scale`].
    pub normalized_values: Tensor,
    core: Option<Pass<'a>>,
}

impl Unroll<'_> {
    /// Adds the gradient of `loss` to the parameters' gradients. `loss.backward()` would not do:
    /// it stops at a fused core.
    pub fn backward(self, loss: &Tensor) {
        match self.core {
            Some(pass) => pass.backward(loss),
            None => loss.backward(),
        }
    }
}

pub struct Policy {
    parameters: Parameters,
    encoder: Encoder,
    core: Option<Recurrent>,
    action_head: ActionHead,
    value_head: Linear,
    value_scale: Scale,
    spaces: Spaces,
    /// S and H.
    state_shape: [i64; 2],
}

impl Policy {
    /// The weights are all zero until they are initialised or loaded. `spaces` are
    /// [for this network](Spaces::for_network).
    pub fn new(
        config: &NetworkConfig,
        spaces: &Spaces,
        device: Device,
    ) -> Result<Self, NetworkError> {
        let mut layout = Layout::default();
        let encoder = Encoder::new(&mut layout, config, spaces, device)?;
        let cell = match config.memory {
            Memory::Gru => Some(Cell::Gru),
            Memory::Lstm => Some(Cell::Lstm),
            Memory::None => None,
        };
        let core = cell.map(|cell| {
            let shape =
                Shape { cell, inputs: encoder.width, hidden: config.hidden, layers: config.layers };
            Recurrent::new(&mut layout, shape, Path::fastest_on(device))
        });
        let width = if core.is_some() { config.hidden } else { encoder.width };
        let action_head = ActionHead::new(&mut layout, width, spaces, config.initial_std);
        let value_head = Linear::new(&mut layout, "value_head", width, 1, VALUE_GAIN);
        let value_scale = Scale::new(&mut layout, "return", 1);
        if layout.size() > MAX_PARAMETERS {
            return Err(NetworkError::TooLarge(layout.size()));
        }
        let mut parameters = layout.allocate(device);
        encoder.custom.iter().for_each(|custom| custom.attach(&mut parameters));
        Ok(Self {
            parameters,
            encoder,
            core,
            action_head,
            value_head,
            value_scale,
            spaces: spaces.clone(),
            state_shape: [config.state_rows() as i64, config.hidden as i64],
        })
    }

    /// For export: it takes one step at a time on the CPU, and a caller resets it by zeroing the state.
    pub fn traceable(config: &NetworkConfig, spaces: &Spaces) -> Result<Self, NetworkError> {
        let mut policy = Self::new(config, spaces, Device::Cpu)?;
        policy.parameters.is_traced = true;
        Ok(policy)
    }

    pub fn device(&self) -> Device {
        self.parameters.device()
    }

    /// `[N, S, H]`
    pub fn state_shape(&self, envs: usize) -> [i64; 3] {
        [envs as i64, self.state_shape[0], self.state_shape[1]]
    }

    /// The tensors of [`Inputs::observations`], from `rows` observations' bytes in each leaf.
    pub fn observations(&self, leaves: &[impl AsRef<[u8]>], rows: usize) -> Vec<Tensor> {
        (self.spaces.observation().leaves().iter().zip(leaves))
            .map(|((_, leaf), data)| host::leaf_tensor(leaf, data.as_ref(), &[rows]))
            .map(|tensor| host::upload(tensor, self.device()))
            .collect()
    }

    pub fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    /// A traceable policy does not run it, but takes its result as one more input.
    pub fn custom_encoder(&self) -> Option<&CustomEncoder> {
        self.encoder.custom.as_ref()
    }

    /// Whether an input's numbers reach the first layer unscaled.
    pub fn takes_as_it_is(&self, input: usize) -> bool {
        self.encoder.takes_as_it_is(input)
    }

    /// How an input is read, in words, if it is.
    pub fn describe(&self, input: usize) -> Option<String> {
        self.encoder.describe(input)
    }

    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    /// The normalised leaves of the observation, by index.
    pub fn observation_scales(&self) -> impl Iterator<Item = (usize, &Scale)> {
        self.encoder.scales()
    }

    pub fn value_scale(&self) -> &Scale {
        &self.value_scale
    }

    /// Runs the network without recording gradients.
    pub fn step(&mut self, inputs: &Inputs) -> Step {
        self.try_step(inputs).unwrap()
    }

    /// For inputs that no env gave, which a user's encoder may refuse.
    pub fn try_step(&mut self, inputs: &Inputs) -> Result<Step, TchError> {
        let _no_grad = tch::no_grad_guard();
        let Unroll { distribution, normalized_values, core } = self.try_unroll(inputs)?;
        let state = core.map_or_else(|| inputs.state.shallow_clone(), |pass| pass.state);
        let values = self.value_scale.denormalize(&self.parameters, &normalized_values);
        Ok(Step { distribution, values, state })
    }

    /// As [`Self::step`], for one step of `mask.len()` envs, from the bytes of each leaf.
    pub fn step_on_bytes(
        &mut self,
        leaves: &[impl AsRef<[u8]>],
        state: &Tensor,
        mask: &[bool],
    ) -> Step {
        let observations = &self.observations(leaves, mask.len());
        self.step(&Inputs { observations, state, mask })
    }

    pub fn unroll(&mut self, inputs: &Inputs) -> Unroll<'_> {
        self.try_unroll(inputs).unwrap()
    }

    fn try_unroll(&mut self, inputs: &Inputs) -> Result<Unroll<'_>, TchError> {
        let parameters = &self.parameters;
        let features = self.encoder.forward(parameters, inputs.observations)?;
        let core = (self.core.as_mut())
            .map(|core| core.forward(parameters, &features, inputs.state, inputs.mask));
        let summary = core.as_ref().map_or(&features, |pass| &pass.output);
        Ok(Unroll {
            distribution: self.action_head.forward(parameters, summary, inputs.observations),
            normalized_values: self.value_head.forward(parameters, summary).view([-1]),
            core,
        })
    }
}
