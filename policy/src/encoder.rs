//! From a network's inputs to one vector of features.
//!
//! Each image has its own CNN, and a user's encoder takes the leaves that it is given. All other
//! inputs are flattened, joined, and share one MLP.

use tch::{Device, TchError, Tensor};
use troupe_common::config::NetworkConfig;
use troupe_common::feature::Function;
use troupe_common::spaces::{Role, Spaces};

use crate::NetworkError;
use crate::cnn::{Cnn, Image};
use crate::custom::CustomEncoder;
use crate::flattened::Flattened;
use crate::linear::{Linear, RELU_GAIN};
use crate::parameters::{Layout, Parameters};
use crate::scale::Scale;

pub struct Encoder {
    observed: Vec<Flattened>,
    /// What is fed back from the step before, and the input that says where there was none.
    previous: Vec<Flattened>,
    is_first: Option<usize>,
    mlp: Vec<Linear>,
    /// With the places of their inputs.
    images: Vec<(usize, Cnn)>,
    pub custom: Option<CustomEncoder>,
    /// Of the features.
    pub width: usize,
}

impl Encoder {
    pub fn new(
        layout: &mut Layout,
        config: &NetworkConfig,
        spaces: &Spaces,
        device: Device,
    ) -> Result<Self, NetworkError> {
        let custom = config
            .encoder
            .as_ref()
            .map(|_| CustomEncoder::new(layout, config, spaces, device))
            .transpose()?;
        let (mut observed, mut previous, mut images) = (Vec::new(), Vec::new(), Vec::new());
        for (input, ((path, leaf), role)) in
            spaces.observation().leaves().iter().zip(spaces.roles()).enumerate()
        {
            let unfit =
                |problem: String| NetworkError::Unfit(format!("`{path}` is {leaf}, but {problem}"));
            let is_taken = custom.as_ref().is_some_and(|custom| custom.inputs.contains(&input));
            let image = match role {
                Role::Mask | Role::IsFirst => continue,
                Role::Observed(None) if is_taken => continue,
                Role::Observed(None) => Image::guess(leaf),
                _ if is_taken => {
                    return Err(unfit(
                        "`network.encoder` and `network.features` cannot both take it".into(),
                    ));
                }
                Role::Observed(Some((Function::Image {}, _))) => Some(
                    Image::of(leaf)
                        .ok_or_else(|| unfit("an image is a Box of two to four axes".into()))?,
                ),
                _ => None,
            };
            if let Some(image) = image {
                let cnn = Cnn::new(layout, &format!("cnn.{path}"), image, config);
                images.push((
                    input,
                    cnn.map_err(|side| unfit(format!("this `network.cnn` needs sides of {side}")))?,
                ));
            } else {
                let part =
                    Flattened::new(layout, spaces, input, config.normalize_observations, device);
                if matches!(role, Role::Observed(_)) { &mut observed } else { &mut previous }
                    .push(part);
            }
        }

        let mut width = observed.iter().chain(&previous).map(|part| part.width).sum();
        let mut mlp = Vec::new();
        if width > 0 {
            for (index, &outputs) in config.mlp.iter().enumerate() {
                mlp.push(Linear::new(layout, &format!("mlp.{index}"), width, outputs, RELU_GAIN));
                width = outputs;
            }
        }
        width +=
            images.len() * config.cnn_features + custom.as_ref().map_or(0, |custom| custom.width);
        let is_first = spaces.place_of(&Role::IsFirst);
        Ok(Self { observed, previous, is_first, mlp, images, custom, width })
    }

    /// `inputs` are `[B, ..leaf shape]` in their own dtypes. Gives `[B, width]`. Only a user's encoder
    /// can fail.
    pub fn forward(&self, parameters: &Parameters, inputs: &[Tensor]) -> Result<Tensor, TchError> {
        let flatten = |part: &Flattened| part.forward(parameters, &inputs[part.input]);
        let mut parts: Vec<_> = self.observed.iter().map(flatten).collect();
        if let Some(is_first) = self.is_first {
            let previous = join(self.previous.iter().map(flatten).collect());
            parts.push(previous.masked_fill(&inputs[is_first].unsqueeze(1), 0.0));
        }
        let mut features = Vec::new();
        if !parts.is_empty() {
            let through = |input: Tensor, layer: &Linear| layer.forward(parameters, &input).relu_();
            features.push(self.mlp.iter().fold(join(parts), through));
        }
        features.extend(
            self.images.iter().map(|(input, cnn)| cnn.forward(parameters, &inputs[*input])),
        );
        features.extend(
            self.custom.as_ref().map(|custom| custom.forward(parameters, inputs)).transpose()?,
        );
        Ok(join(features))
    }

    /// The normalised inputs, by their places.
    pub fn scales(&self) -> impl Iterator<Item = (usize, &Scale)> {
        self.observed.iter().filter_map(|part| Some((part.input, part.scale()?)))
    }

    pub fn takes_as_it_is(&self, input: usize) -> bool {
        self.observed.iter().any(|part| part.input == input && part.is_plain())
    }

    /// How an input is read, if it is.
    pub fn describe(&self, input: usize) -> Option<String> {
        let flat = self.observed.iter().chain(&self.previous).find(|part| part.input == input);
        let image = self.images.iter().find(|(place, _)| *place == input);
        let custom = self.custom.as_ref().filter(|custom| custom.inputs.contains(&input));
        (flat.map(|part| format!("{} ({})", part.description, part.width)))
            .or(image.map(|(_, cnn)| {
                format!("an image, by the {:?} CNN", cnn.kind).to_lowercase().replace("cnn", "CNN")
            }))
            .or(custom.map(|_| "`network.encoder`'s argument".to_owned()))
    }
}

/// `cat` would copy even a lone part.
pub fn join(mut parts: Vec<Tensor>) -> Tensor {
    if parts.len() == 1 { parts.remove(0) } else { Tensor::cat(&parts, 1) }
}
