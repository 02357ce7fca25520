//! Between tensors and plain host memory.
#![allow(unsafe_code)]

use std::collections::BTreeMap;

use tch::kind::Element;
use tch::{Device, Kind, Tensor};
use troupe_common::space::{Array, DType, Leaf};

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

/// For `index_select` on `device`.
pub fn indices(rows: &[usize], device: Device) -> Tensor {
    upload(Tensor::from_slice(&sizes(rows)), device)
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
