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

/// A copy of one leaf's bytes, `[rows, ..leaf.shape()]`, in the leaf's own dtype.
pub fn upload_leaf(leaf: &Leaf, data: &[u8], rows: usize, device: Device) -> Tensor {
    // libtorch reads as many bytes as the shape says.
    assert_eq!(data.len(), rows * leaf.bytes());
    let kind = kind_of(leaf.dtype());
    let shape = sizes(&[&[rows], leaf.shape()].concat());
    if device == Device::Cpu {
        return Tensor::from_data_size(data, &shape, kind);
    }
    // SAFETY: the view is only read, and is gone before `data` is.
    let bytes = unsafe { view_of(data.as_ptr(), data.len()) };
    send(&bytes, device).view_dtype(kind).view(&shape[..])
}

/// A copy of a tensor's bytes from any device, row-major.
pub fn to_bytes(tensor: &Tensor) -> Vec<u8> {
    let source = tensor.reshape([-1]).view_dtype(Kind::Uint8);
    let mut bytes = Vec::with_capacity(source.numel());
    // SAFETY: the view is of the vector's own room, and the copy fills it before it returns.
    unsafe {
        view_of(bytes.as_mut_ptr(), source.numel()).copy_(&source);
        bytes.set_len(source.numel());
    }
    bytes
}

/// Lets a GPU copy straight to or from host memory. That must outlive the result.
unsafe fn view_of(start: *const u8, len: usize) -> Tensor {
    // SAFETY: the caller's promise.
    unsafe { Tensor::from_blob(start, &[len as i64], &[1], Kind::Uint8, Device::Cpu) }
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

fn kind_of(dtype: DType) -> Kind {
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

/// A copy of `values` on `device`.
pub fn upload<T: Element>(values: &[T], device: Device) -> Tensor {
    let tensor = Tensor::from_slice(values);
    if device == Device::Cpu { tensor } else { send(&tensor, device) }
}

/// Does not wait for the work that is queued on `device`. CUDA stages pageable memory before it
/// returns, so the source may be freed at once.
fn send(tensor: &Tensor, device: Device) -> Tensor {
    tensor.to_device_(device, tensor.kind(), true, false)
}

/// For `index_select` on `device`.
pub fn indices(rows: &[usize], device: Device) -> Tensor {
    upload(&sizes(rows), device)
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
pub(crate) fn floats_mut(tensor: &mut Tensor) -> &mut [f32] {
    // SAFETY: as in `floats`.
    unsafe { std::slice::from_raw_parts_mut(float_pointer(tensor), tensor.numel()) }
}

fn float_pointer(tensor: &Tensor) -> *mut f32 {
    assert!(tensor.kind() == Kind::Float && tensor.device() == Device::Cpu);
    assert!(tensor.is_contiguous() && tensor.numel() > 0);
    tensor.data_ptr().cast()
}
