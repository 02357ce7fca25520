//! The networks that read images.

mod convolution;
mod group_norm;
mod image;
mod layers;
mod maps;

use tch::Tensor;
use troupe_common::config::{CnnKind, NetworkConfig};

use self::group_norm::NORM_EPSILON;
pub use self::image::Image;
use self::image::MIN_SIDE;
use self::layers::{Builder, Layer};
use crate::linear::{Linear, RELU_GAIN};
use crate::parameters::{Layout, Parameters};

/// Habitat's: the first stage's channels, GroupNorm's groups, and the values that come out.
const BASE_PLANES: usize = 32;
const GROUPS: i64 = 16;
const COMPRESSED_VALUES: usize = 2048;

pub struct Cnn {
    /// Never `Auto`.
    pub kind: CnnKind,
    image: Image,
    layers: Vec<Layer>,
    output: Linear,
    is_normed: bool,
}

impl Cnn {
    /// The error is the least side that `config.cnn` can read.
    pub fn new(
        layout: &mut Layout,
        name: &str,
        image: Image,
        config: &NetworkConfig,
    ) -> Result<Self, usize> {
        let side = image.height.min(image.width);
        let kind = match config.cnn {
            CnnKind::Auto if side < MIN_SIDE => CnnKind::Impala,
            CnnKind::Auto => CnnKind::Small,
            CnnKind::Small if side < MIN_SIDE => return Err(MIN_SIDE),
            CnnKind::Resnet18 | CnnKind::Resnet50 if side < 2 => return Err(2),
            chosen => chosen,
        };
        let mut builder =
            Builder::new(layout, name, [image.channels, image.height, image.width], RELU_GAIN);
        match kind {
            CnnKind::Auto | CnnKind::Small => small(&mut builder),
            CnnKind::Impala => impala(&mut builder),
            CnnKind::Resnet18 => resnet(&mut builder, [2, 2, 2, 2], basic_block),
            CnnKind::Resnet50 => resnet(&mut builder, [3, 4, 6, 3], bottleneck),
        }
        let Builder { shape, layers, .. } = builder;
        let output = Linear::new(
            layout,
            &format!("{name}.output"),
            shape.iter().product(),
            config.cnn_features,
            RELU_GAIN,
        );
        Ok(Self { kind, image, layers, output, is_normed: config.cnn_norm })
    }

    /// `[B, ..leaf shape]` in the leaf's dtype to `[B, features]`.
    pub fn forward(&self, parameters: &Parameters, frames: &Tensor) -> Tensor {
        let maps = layers::forward(&self.layers, parameters, &self.image.pixels(frames));
        let mut features = self.output.forward(parameters, &maps.flatten(1, -1));
        if self.is_normed {
            // Adam soon grows so wide a layer's sums until they saturate the memory's gates.
            let width = [features.size()[1]];
            features = features.layer_norm(width, None::<Tensor>, None, NORM_EPSILON, false);
        }
        features.relu()
    }
}

/// Mnih et al. (2015).
fn small(builder: &mut Builder) {
    for (outputs, kernel, stride) in [(32, 8, 4), (64, 4, 2), (64, 3, 1)] {
        builder.convolve(outputs, kernel, stride, 0).relu();
    }
}

/// Espeholt et al. (2018).
fn impala(builder: &mut Builder) {
    // With nothing to normalise them, the sums would otherwise grow with every block.
    builder.gain = 0.5;
    for channels in [16, 32, 32] {
        builder.convolve(channels, 3, 1, 1).max_pool();
        for _ in 0..2 {
            let body = |body: &mut Builder| {
                _ = body.relu().convolve(channels, 3, 1, 1).relu().convolve(channels, 3, 1, 1)
            };
            builder.sum(body, |_| {});
        }
    }
    builder.relu();
}

/// He et al. (2016), as Wijmans et al. (2020) use it: half as wide, with GroupNorm, on halved frames.
fn resnet(builder: &mut Builder, blocks: [usize; 4], body: fn(&mut Builder, usize, usize)) {
    builder.average_pool().convolve_and_norm(BASE_PLANES, 7, 2, GROUPS).relu().max_pool();
    for (stage, count) in blocks.into_iter().enumerate() {
        for block in 0..count {
            let (before, stride) = (builder.shape, if stage > 0 && block == 0 { 2 } else { 1 });
            let outputs = std::cell::Cell::new(0);
            let body = |branch: &mut Builder| {
                body(branch, BASE_PLANES << stage, stride);
                outputs.set(branch.shape[0]);
            };
            let shortcut = |branch: &mut Builder| {
                if stride > 1 || outputs.get() != before[0] {
                    branch.convolve_and_norm(outputs.get(), 1, stride, GROUPS);
                }
            };
            builder.sum(body, shortcut).relu();
        }
    }
    let [_, height, width] = builder.shape;
    let channels = (COMPRESSED_VALUES as f64 / (height * width) as f64).round().max(1.0);
    builder.convolve_and_norm(channels as usize, 3, 1, 1).relu();
}

fn basic_block(builder: &mut Builder, planes: usize, stride: usize) {
    builder
        .convolve_and_norm(planes, 3, stride, GROUPS)
        .relu()
        .convolve_and_norm(planes, 3, 1, GROUPS);
}

fn bottleneck(builder: &mut Builder, planes: usize, stride: usize) {
    builder.convolve_and_norm(planes, 1, 1, GROUPS).relu();
    builder.convolve_and_norm(planes, 3, stride, GROUPS).relu();
    builder.convolve_and_norm(4 * planes, 1, 1, GROUPS);
}
