//! Feature maps as the CPU's kernels have them: `[B, C, H, W]`, with their channels last in memory.

use tch::Tensor;
use tch::kind::FLOAT_CPU;

use crate::host::sizes;

/// `[B, H, W, C]`, in the same memory if that has this order.
pub fn channels_last(maps: &Tensor) -> Tensor {
    maps.detach().permute([0, 2, 3, 1]).contiguous()
}

/// For as many images as `batch` has.
pub fn empty_maps(batch: &Tensor, channels: usize, [height, width]: [usize; 2]) -> Tensor {
    let size = sizes(&[batch.size()[0] as usize, channels, height, width]);
    let strides = sizes(&[height * width * channels, 1, width * channels, channels]);
    Tensor::empty_strided(size, strides, FLOAT_CPU)
}
