//! The small CNN of Mnih et al. (2015).

use tch::Tensor;
use troupe_common::space::{DType, Leaf};

use crate::host::as_float;
use crate::init::Init;
use crate::linear::{Linear, RELU_GAIN};
use crate::parameters::{Layout, Parameters, Slot};

/// Output channels, kernel size and stride.
const CONVOLUTIONS: [(usize, usize, usize); 3] = [(32, 8, 4), (64, 4, 2), (64, 3, 1)];
/// The least side that leaves a pixel after all three.
const MIN_SIDE: usize = 36;
const MAX_CHANNELS: usize = 32;
/// Wider bounds than this stand for "unbounded", and say nothing about the pixels.
const MAX_PIXEL_RANGE: f64 = 65_535.0;

/// How a leaf is read as an image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Image {
    channels: usize,
    height: usize,
    width: usize,
    channels_last: bool,
    /// Mapped to 0 and 1.
    bounds: (f64, f64),
}

impl Image {
    /// `None` for a leaf that is better flattened, such as a small grid or a table of features.
    pub fn of(leaf: &Leaf) -> Option<Self> {
        let Leaf::Box { dtype, shape, low, high } = leaf else {
            return None;
        };
        let (channels, height, width, channels_last) = match shape[..] {
            [height, width] if *dtype == DType::Uint8 => (1, height, width, false),
            [height, width, channels] if channels <= height => (channels, height, width, true),
            [channels, height, width] => (channels, height, width, false),
            _ => return None,
        };
        let bounds =
            low.zip(*high).filter(|(low, high)| low < high && high - low <= MAX_PIXEL_RANGE);
        (height.min(width) >= MIN_SIDE && channels <= MAX_CHANNELS).then_some(Self {
            channels,
            height,
            width,
            channels_last,
            bounds: bounds.unwrap_or((0.0, 1.0)),
        })
    }

    /// To float32 `[B, C, H, W]`.
    fn pixels(&self, frames: &Tensor) -> Tensor {
        let frames = if self.channels_last {
            frames.permute([0, 3, 1, 2])
        } else {
            frames.reshape([-1, self.channels as i64, self.height as i64, self.width as i64])
        };
        let (low, high) = self.bounds;
        let mut pixels = as_float(&frames) - low;
        pixels /= high - low;
        pixels
    }
}

struct Convolution {
    weight: Slot,
    bias: Slot,
    stride: i64,
}

pub struct Cnn {
    image: Image,
    convolutions: Vec<Convolution>,
    output: Linear,
}

impl Cnn {
    pub fn new(layout: &mut Layout, name: &str, image: Image, features: usize) -> Self {
        let Image { mut channels, mut height, mut width, .. } = image;
        let mut convolutions = Vec::new();
        for (index, (outputs, kernel, stride)) in CONVOLUTIONS.into_iter().enumerate() {
            let shape = [outputs, channels, kernel, kernel];
            let init = Init::Orthogonal { gain: RELU_GAIN };
            convolutions.push(Convolution {
                weight: layout.parameter(format!("{name}.conv{index}.weight"), &shape, init),
                bias: layout.parameter(
                    format!("{name}.conv{index}.bias"),
                    &[outputs],
                    Init::Constant(0.0),
                ),
                stride: stride as i64,
            });
            channels = outputs;
            height = (height - kernel) / stride + 1;
            width = (width - kernel) / stride + 1;
        }
        let flattened = channels * height * width;
        let output = Linear::new(layout, &format!("{name}.output"), flattened, features, RELU_GAIN);
        Self { image, convolutions, output }
    }

    /// `[B, ..leaf shape]` in the leaf's dtype to `[B, features]`.
    pub fn forward(&self, parameters: &Parameters, frames: &Tensor) -> Tensor {
        let mut maps = self.image.pixels(frames);
        for &Convolution { weight, bias, stride } in &self.convolutions {
            let (weight, bias) = (&parameters[weight], Some(&parameters[bias]));
            maps = maps.conv2d(weight, bias, [stride; 2], [0; 2], [1; 2], 1).relu_();
        }
        self.output.forward(parameters, &maps.flatten(1, -1)).relu_()
    }
}
