//! Between tensors and plain host memory.
#![allow(unsafe_code)]

use std::collections::BTreeMap;

use bytes::Bytes;
use tch::kind::Element;
use tch::{Device, Kind, Tensor};
use troupe_common::space::{Array, DType, Leaf};
use troupe_kernels::cuda::pinned_bytes;

#[derive(Debug, thiserror::Error)]
#[error("the checkpoint has no `{name}` of shape {shape:?}")]
pub struct Unfit {
    name: String,
    shape: Vec<i64>,
}

/// A copy of one leaf's bytes, `[..batch, ..leaf.shape()]`, in the leaf's own dtype.
pub fn leaf_tensor(leaf: &Leaf, data: &[u8], batch: &[usize]) -> Tensor {
    // libtorch reads as many bytes as the shape says.
    assert_eq!(data.len(), batch.iter().product::<usize>() * leaf.bytes());
    let kind = kind_of(leaf.dtype());
    Tensor::from_data_size(data, &sizes(&[batch, leaf.shape()].concat()), kind)
}

/// As [`leaf_tensor`], in memory that `device` can fetch without the host's help.
pub fn staged_leaf(leaf: &Leaf, data: &[u8], rows: usize, device: Device) -> Tensor {
    if device == Device::Cpu || data.is_empty() {
        return leaf_tensor(leaf, data, &[rows]);
    }
    let bytes = pinned_bytes(data.len());
    // SAFETY: the memory is new, and of this length.
    unsafe { bytes.data_ptr().cast::<u8>().copy_from_nonoverlapping(data.as_ptr(), data.len()) };
    bytes.view_dtype(kind_of(leaf.dtype())).view(&sizes(&[&[rows], leaf.shape()].concat())[..])
}

/// As [`to_bytes`], for one axis of float32. A GPU writes straight into the result.
pub fn download(floats: &Tensor) -> Bytes {
    struct Pinned(Tensor);
    impl AsRef<[u8]> for Pinned {
        fn as_ref(&self) -> &[u8] {
            // SAFETY: it has been filled, and nothing else holds it.
            unsafe { std::slice::from_raw_parts(self.0.data_ptr().cast(), self.0.numel()) }
        }
    }
    if floats.device() == Device::Cpu {
        return to_bytes(floats).into();
    }
    let bytes = pinned_bytes(floats.numel() * size_of::<f32>());
    bytes.view_dtype(Kind::Float).copy_(floats);
    Bytes::from_owner(Pinned(bytes))
}

/// A copy of a tensor's bytes from any device, row-major.
pub fn to_bytes(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.numel() * tensor.kind().elt_size_in_bytes()];
    tensor.copy_data_u8(&mut bytes, tensor.numel());
    bytes
}

/// Overwrites `tensor` with the array of this name.
pub fn fill(
    tensor: &mut Tensor,
    arrays: &BTreeMap<String, Array>,
    name: &str,
) -> Result<(), Unfit> {
    let (shape, kind) = (tensor.size(), tensor.kind());
    let array = (arrays.get(name))
        .filter(|array| kind_of(array.dtype) == kind && sizes(&array.shape) == shape)
        .ok_or_else(|| Unfit { name: name.to_owned(), shape: shape.clone() })?;
    tensor.copy_(&Tensor::from_data_size(&array.data, &shape, kind));
    Ok(())
}

pub fn kind_of(dtype: DType) -> Kind {
    match dtype {
        DType::Bool => Kind::Bool,
        DType::Uint8 => Kind::Uint8,
        DType::Int8 => Kind::Int8,
        DType::Int16 => Kind::Int16,
        DType::Int32 => Kind::Int,
        DType::Int64 => Kind::Int64,
        DType::Float32 => Kind::Float,
        DType::Float64 => Kind::Double,
    }
}

/// A copy of a tensor's values from any device, row-major.
pub fn to_vec<T: Element + Copy>(tensor: &Tensor) -> Vec<T> {
    let mut values = vec![T::ZERO; tensor.numel()];
    if !values.is_empty() {
        tensor.to_kind(T::KIND).copy_data(&mut values, tensor.numel());
    }
    values
}

/// Moves a host tensor to `device` without waiting for the work that is queued there. CUDA stages
/// pageable memory before it returns, so the source may be freed at once.
pub fn upload(tensor: Tensor, device: Device) -> Tensor {
    if device == Device::Cpu {
        tensor
    } else {
        tensor.to_device_(device, tensor.kind(), true, false)
    }
}

pub fn upload_slice<T: Element>(values: &[T], device: Device) -> Tensor {
    upload(Tensor::from_slice(values), device)
}

/// For `index_select` on `device`.
pub fn indices(rows: &[usize], device: Device) -> Tensor {
    upload_slice(&sizes(rows), device)
}

/// Unlike `to_kind`, this names no device, so a trace of it runs on any.
pub(crate) fn as_kind(tensor: &Tensor, kind: Kind) -> Tensor {
    tensor.to_dtype(kind, false, false)
}

pub(crate) fn as_float(tensor: &Tensor) -> Tensor {
    as_kind(tensor, Kind::Float)
}

/// A shape in libtorch's integers.
pub fn sizes(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&size| size as i64).collect()
}

/// A contiguous float32 CPU tensor's own memory, for a kernel. Tensors may share storage, so the
/// caller must not run libtorch operations that write to it while holding the slice.
pub(crate) fn floats(tensor: &Tensor) -> &[f32] {
    // SAFETY: `float_pointer` checked the layout, and the borrow keeps the storage alive.
    unsafe { std::slice::from_raw_parts(float_pointer(tensor), tensor.numel()) }
}

/// As [`floats`]; the caller must not touch the storage in any other way meanwhile.
pub fn floats_mut(tensor: &mut Tensor) -> &mut [f32] {
    // SAFETY: as in `floats`.
    unsafe { std::slice::from_raw_parts_mut(float_pointer(tensor), tensor.numel()) }
}

fn float_pointer(tensor: &Tensor) -> *mut f32 {
    assert!(tensor.kind() == Kind::Float && tensor.device() == Device::Cpu);
    assert!(tensor.is_contiguous() && tensor.numel() > 0);
    tensor.data_ptr().cast()
}

/// `rows` of a value that the leaf may hold.
pub fn blank_tensor(leaf: &Leaf, rows: usize) -> Tensor {
    let mut data = vec![0; leaf.bytes()];
    leaf.blank(&mut data);
    leaf_tensor(leaf, &data.repeat(rows), &[rows])
}
