//! From an observation's leaves to one vector of features.
//!
//! Each image has its own CNN. All other leaves are flattened, joined, and share one MLP.

use std::cell::OnceCell;

use tch::{Kind, Tensor};
use troupe_common::config::NetworkConfig;
use troupe_common::schema::Schema;
use troupe_common::space::Leaf;

use crate::cnn::{Cnn, Image};
use crate::host::as_float;
use crate::linear::{Linear, RELU_GAIN};
use crate::parameters::{Layout, Parameters};
use crate::scale::Scale;

/// In standard deviations. A feature that was constant so far must not swamp the others.
const OBSERVATION_CLIP: f64 = 10.0;

enum Flattened {
    Vector {
        width: i64,
        scale: Option<Scale>,
    },
    /// `choices` is made on first use, so that a trace holds it as a constant.
    OneHot {
        n: i64,
        start: i64,
        choices: OnceCell<Tensor>,
    },
}

impl Flattened {
    fn features(&self, parameters: &Parameters, leaf: &Tensor) -> Tensor {
        match self {
            Flattened::Vector { width, scale } => {
                let raw = as_float(&leaf.reshape([-1, *width]));
                match scale {
                    Some(scale) => scale
                        .normalize(parameters, &raw)
                        .clamp_(-OBSERVATION_CLIP, OBSERVATION_CLIP),
                    None => raw,
                }
            }
            Flattened::OneHot { n, start, choices } => {
                let choices = choices
                    .get_or_init(|| Tensor::arange(*n, (Kind::Int64, leaf.device())) + *start);
                as_float(&leaf.reshape([-1, 1]).eq_tensor(choices))
            }
        }
    }
}

/// Each part carries the index of its leaf.
pub struct Encoder {
    flattened: Vec<(usize, Flattened)>,
    mlp: Vec<Linear>,
    images: Vec<(usize, Cnn)>,
}

fn flat_width(leaf: &Leaf) -> usize {
    match leaf {
        Leaf::Box { shape, .. } => shape.iter().product(),
        Leaf::Discrete { n, .. } => *n,
    }
}

impl Encoder {
    /// The width of the features, known before any layer is laid out.
    pub fn features(config: &NetworkConfig, schema: &Schema) -> usize {
        let leaves = schema.leaves().iter().map(|(_, leaf)| leaf);
        let (images, others): (Vec<_>, Vec<_>) = leaves.partition(|leaf| Image::of(leaf).is_some());
        let from_others = match config.mlp.last() {
            Some(&width) if !others.is_empty() => width,
            _ => others.into_iter().map(flat_width).sum(),
        };
        from_others + images.len() * config.cnn_features
    }

    pub fn new(layout: &mut Layout, config: &NetworkConfig, schema: &Schema) -> Self {
        let (mut flattened, mut images, mut width) = (Vec::new(), Vec::new(), 0);
        for (index, (path, leaf)) in schema.leaves().iter().enumerate() {
            if let Some(image) = Image::of(leaf) {
                images.push((
                    index,
                    Cnn::new(layout, &format!("cnn.{path}"), image, config.cnn_features),
                ));
                continue;
            }
            let part = match *leaf {
                Leaf::Discrete { n, start } => {
                    Flattened::OneHot { n: n as i64, start, choices: OnceCell::new() }
                }
                Leaf::Box { .. } => Flattened::Vector {
                    width: flat_width(leaf) as i64,
                    scale: (config.normalize_observations)
                        .then(|| Scale::new(layout, path, flat_width(leaf))),
                },
            };
            flattened.push((index, part));
            width += flat_width(leaf);
        }
        let mut mlp = Vec::new();
        if !flattened.is_empty() {
            for (index, &outputs) in config.mlp.iter().enumerate() {
                mlp.push(Linear::new(layout, &format!("mlp.{index}"), width, outputs, RELU_GAIN));
                width = outputs;
            }
        }
        Self { flattened, mlp, images }
    }

    /// `leaves` are `[B, ..leaf shape]` in their own dtypes. Gives `[B, features]`.
    pub fn forward(&self, parameters: &Parameters, leaves: &[Tensor]) -> Tensor {
        let mut features = Vec::new();
        if !self.flattened.is_empty() {
            let parts =
                self.flattened.iter().map(|(leaf, part)| part.features(parameters, &leaves[*leaf]));
            let through = |input: Tensor, layer: &Linear| layer.forward(parameters, &input).relu_();
            features.push(self.mlp.iter().fold(join(parts.collect()), through));
        }
        features
            .extend(self.images.iter().map(|(leaf, cnn)| cnn.forward(parameters, &leaves[*leaf])));
        join(features)
    }

    /// The normalised leaves, by index.
    pub fn scales(&self) -> impl Iterator<Item = (usize, &Scale)> {
        self.flattened.iter().filter_map(|(leaf, part)| match part {
            Flattened::Vector { scale, .. } => Some((*leaf, scale.as_ref()?)),
            Flattened::OneHot { .. } => None,
        })
    }
}

/// `cat` would copy even a lone part.
fn join(mut parts: Vec<Tensor>) -> Tensor {
    if parts.len() == 1 { parts.remove(0) } else { Tensor::cat(&parts, 1) }
}
