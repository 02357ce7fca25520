//! The `network` table.

use std::path::PathBuf;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::parse;
use crate::feature::Feature;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CnnKind {
    /// The small one, unless the image is too small for it.
    Auto,
    Small,
    Impala,
    Resnet18,
    Resnet50,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    Gru,
    Lstm,
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NetworkConfig {
    /// Widths of the layers that encode all leaves but images.
    pub mlp: Vec<usize>,
    pub cnn: CnnKind,
    /// Width of the layer that ends each image's CNN.
    pub cnn_features: usize,
    /// Whether that layer is standardised before its ReLU.
    pub cnn_norm: bool,
    pub memory: Memory,
    pub hidden: usize,
    pub layers: usize,
    pub normalize_observations: bool,
    pub normalize_returns: bool,
    pub features: Vec<Feature>,
    pub previous_action: bool,
    pub previous_reward: bool,
    /// Of continuous actions, in units in which their bounds are −1 and 1.
    pub initial_std: f64,
    /// A TorchScript file, which only the learner of a new run reads.
    pub encoder: Option<PathBuf>,
    /// The leaves that it takes. Empty, it takes all.
    #[serde(deserialize_with = "parse::one_or_many")]
    pub encoder_paths: Vec<String>,
    pub freeze_encoder: bool,
    /// The contents of `encoder`. They travel beside the config's text.
    #[serde(skip)]
    pub encoder_module: Bytes,
    /// A run or a checkpoint, whose weights a new run begins with.
    pub start_from: Option<PathBuf>,
}

impl Default for NetworkConfig {
    fn default() -> Self {
        Self {
            mlp: vec![64],
            cnn: CnnKind::Auto,
            cnn_features: 512,
            cnn_norm: true,
            memory: Memory::Gru,
            hidden: 64,
            layers: 1,
            // With it, most seeds never find the goal of Acrobot-v1, whose reward is sparse.
            normalize_observations: false,
            normalize_returns: true,
            features: Vec::new(),
            previous_action: false,
            previous_reward: false,
            initial_std: 1.0,
            encoder: None,
            encoder_paths: Vec::new(),
            freeze_encoder: false,
            encoder_module: Bytes::new(),
            start_from: None,
        }
    }
}

impl NetworkConfig {
    /// S in a recurrent state of shape `[N, S, H]`.
    pub fn state_rows(&self) -> usize {
        match self.memory {
            Memory::Gru => self.layers,
            Memory::Lstm => 2 * self.layers,
            Memory::None => 0,
        }
    }
}
