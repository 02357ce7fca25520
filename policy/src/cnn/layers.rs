//! The layers that CNNs are made of, and a builder that follows their shapes.

use tch::Tensor;
use troupe_kernels::convolution::Shape;

use super::convolution::Convolution;
use super::group_norm::GroupNorm;
use crate::init::Init;
use crate::parameters::{Layout, Parameters, Slot};

pub enum Layer {
    Convolution(Convolution),
    GroupNorm(GroupNorm),
    Relu,
    /// 3 × 3, with a stride of 2.
    MaxPool,
    /// 2 × 2
    AveragePool,
    Sum([Vec<Layer>; 2]),
}

/// `maps` are `[B, C, H, W]`, and are left as they are.
pub fn forward(layers: &[Layer], parameters: &Parameters, maps: &Tensor) -> Tensor {
    let mut maps = maps.shallow_clone();
    for (place, layer) in layers.iter().enumerate() {
        maps = match *layer {
            Layer::Convolution(ref convolution) => convolution.forward(parameters, &maps),
            Layer::GroupNorm(ref norm) => norm.forward(parameters, &maps),
            Layer::Relu if place == 0 => maps.relu(),
            Layer::Relu => maps.relu_(),
            Layer::MaxPool => maps.max_pool2d([3; 2], [2; 2], [1; 2], [1; 2], false),
            Layer::AveragePool => maps.avg_pool2d([2; 2], [2; 2], [0; 2], false, true, None),
            Layer::Sum([ref one, ref other]) => {
                forward(one, parameters, &maps) + forward(other, parameters, &maps)
            }
        };
    }
    maps
}

pub struct Builder<'a> {
    layout: &'a mut Layout,
    name: &'a str,
    /// Of the orthogonal weights.
    pub gain: f64,
    /// C, H and W after the layers so far.
    pub shape: [usize; 3],
    pub layers: Vec<Layer>,
    convolutions: usize,
}

impl<'a> Builder<'a> {
    pub fn new(layout: &'a mut Layout, name: &'a str, shape: [usize; 3], gain: f64) -> Self {
        Self { layout, name, gain, shape, layers: Vec::new(), convolutions: 0 }
    }

    pub fn convolve(
        &mut self,
        outputs: usize,
        kernel: usize,
        stride: usize,
        padding: usize,
    ) -> &mut Self {
        let bias =
            self.parameter(self.convolutions, "conv", "bias", &[outputs], Init::Constant(0.0));
        self.add_convolution(outputs, [kernel, stride, padding], Some(bias))
    }

    /// A convolution that keeps its size but for the stride, and then GroupNorm.
    pub fn convolve_and_norm(
        &mut self,
        outputs: usize,
        kernel: usize,
        stride: usize,
        groups: i64,
    ) -> &mut Self {
        let number = self.convolutions;
        self.add_convolution(outputs, [kernel, stride, kernel / 2], None);
        let weight = self.parameter(number, "norm", "weight", &[outputs], Init::Constant(1.0));
        let bias = self.parameter(number, "norm", "bias", &[outputs], Init::Constant(0.0));
        self.add(Layer::GroupNorm(GroupNorm { weight, bias, groups, shape: self.shape }))
    }

    pub fn relu(&mut self) -> &mut Self {
        self.add(Layer::Relu)
    }

    pub fn max_pool(&mut self) -> &mut Self {
        self.slide([3, 2, 1]).add(Layer::MaxPool)
    }

    pub fn average_pool(&mut self) -> &mut Self {
        self.slide([2, 2, 0]).add(Layer::AveragePool)
    }

    /// Two branches from here, whose results are added.
    pub fn sum(
        &mut self,
        body: impl FnOnce(&mut Self),
        shortcut: impl FnOnce(&mut Self),
    ) -> &mut Self {
        let (trunk, shape) = (std::mem::take(&mut self.layers), self.shape);
        body(self);
        let body = std::mem::take(&mut self.layers);
        self.shape = shape;
        shortcut(self);
        let shortcut = std::mem::replace(&mut self.layers, trunk);
        self.add(Layer::Sum([body, shortcut]))
    }

    fn add_convolution(
        &mut self,
        outputs: usize,
        window: [usize; 3],
        bias: Option<Slot>,
    ) -> &mut Self {
        let [kernel, stride, padding] = window;
        let (shape, init) =
            ([outputs, self.shape[0], kernel, kernel], Init::Orthogonal { gain: self.gain });
        let weight = self.parameter(self.convolutions, "conv", "weight", &shape, init);
        let [inputs, height, width] = self.shape;
        let shape = Shape { height, width, inputs, outputs, kernel, stride, padding };
        (self.shape[0], self.convolutions) = (outputs, self.convolutions + 1);
        self.slide(window).add(Layer::Convolution(Convolution::new(weight, bias, shape)))
    }

    fn parameter(
        &mut self,
        number: usize,
        kind: &str,
        part: &str,
        shape: &[usize],
        init: Init,
    ) -> Slot {
        self.layout.parameter(format!("{}.{kind}{number}.{part}", self.name), shape, init)
    }

    fn slide(&mut self, [kernel, stride, padding]: [usize; 3]) -> &mut Self {
        self.shape[1..]
            .iter_mut()
            .for_each(|side| *side = (*side + 2 * padding - kernel) / stride + 1);
        self
    }

    fn add(&mut self, layer: Layer) -> &mut Self {
        self.layers.push(layer);
        self
    }
}
