//! Which leaves are pictures, and how they are read.

use tch::{Kind, Tensor};
use troupe_common::space::{DType, Leaf};

use crate::host::as_float;

/// The least side that leaves a pixel after the small CNN.
pub const MIN_SIDE: usize = 36;
/// Full-range bytes are a picture from this side on. Smaller grids are taken for codes.
const MIN_PHOTOGRAPH_SIDE: usize = 28;
const MAX_CHANNELS: usize = 32;
/// Wider bounds than this stand for "unbounded", and say nothing about the pixels.
const MAX_PIXEL_RANGE: f64 = 65_535.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Image {
    /// Of all frames together.
    pub channels: usize,
    pub height: usize,
    pub width: usize,
    channels_last: bool,
    /// Mapped to 0 and 1.
    bounds: (f64, f64),
}

impl Image {
    /// `None` for a leaf that is better flattened, such as a small grid or a table of features.
    pub fn guess(leaf: &Leaf) -> Option<Self> {
        let (image, is_bytes) = (Self::of(leaf)?, leaf.dtype() == DType::Uint8);
        let is_photograph = is_bytes && image.bounds == (0.0, 255.0);
        let least_side = if is_photograph { MIN_PHOTOGRAPH_SIDE } else { MIN_SIDE };
        let is_image =
            image.height.min(image.width) >= least_side && image.channels <= MAX_CHANNELS;
        (is_image && (is_bytes || leaf.shape().len() > 2)).then_some(image)
    }

    /// For any Box of two to four axes. A first axis of four is a stack of frames.
    pub fn of(leaf: &Leaf) -> Option<Self> {
        let Leaf::Box { shape, low, high, .. } = leaf else { return None };
        let (frames, frame) =
            if shape.len() == 4 { (shape[0], &shape[1..]) } else { (1, &shape[..]) };
        let (channels, height, width, channels_last) = match *frame {
            [height, width] => (1, height, width, false),
            [height, width, channels] if channels <= height => (channels, height, width, true),
            [channels, height, width] => (channels, height, width, false),
            _ => return None,
        };
        let bounds =
            low.zip(*high).filter(|(low, high)| low < high && high - low <= MAX_PIXEL_RANGE);
        let bounds = bounds.unwrap_or((0.0, 1.0));
        Some(Self { channels: frames * channels, height, width, channels_last, bounds })
    }

    /// To float32 `[B, C, H, W]`.
    pub fn pixels(&self, leaf: &Tensor) -> Tensor {
        let frames = match self.channels_last {
            true if leaf.dim() == 4 => leaf.permute([0, 3, 1, 2]),
            true => leaf.permute([0, 1, 4, 2, 3]).flatten(1, 2),
            false => {
                leaf.reshape([-1, self.channels as i64, self.height as i64, self.width as i64])
            }
        };
        let (low, high) = self.bounds;
        // Bytes are copied once, by their conversion.
        let is_copy = low == 0.0 && leaf.kind() == Kind::Uint8;
        let mut pixels = if is_copy { as_float(&frames) } else { as_float(&frames) - low };
        pixels /= high - low;
        pixels
    }
}
