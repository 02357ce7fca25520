//! The arrays of `Act`, which come as bytes from programs and as numbers from people.

use bytemuck::Pod;
use troupe_proto::v1 as proto;

use super::space::{decode_dtype, narrow, wide};
use super::{WireError, label};
use crate::schema::MAX_RANK;
use crate::space::{Array, DType};

/// Checks the array against its own dtype and shape. `path` is for errors.
pub fn decode_array(path: &str, array: proto::Array) -> Result<Array, WireError> {
    let invalid = |problem: String| WireError::Invalid(format!("`{}` {problem}", label(path)));
    let dtype = decode_dtype(&array.dtype)
        .map_err(|_| invalid(format!("has the unsupported dtype {:?}", label(&array.dtype))))?;
    if array.shape.len() > MAX_RANK + 1 {
        return Err(invalid(format!("has {} axes", array.shape.len())));
    }
    let shape = narrow(&array.shape);
    let count = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
    let (unit, found, expected) = match (array.data.len(), array.values.len()) {
        (0, values) => ("values", values, count),
        (bytes, 0) => ("bytes", bytes, count.saturating_mul(dtype.bytes())),
        _ => return Err(invalid("has both `data` and `values`".to_owned())),
    };
    if found != expected {
        let kind = dtype.name();
        return Err(invalid(format!("has {found} {unit}, but {kind} {shape:?} takes {expected}")));
    }
    if array.values.is_empty() {
        return Ok(Array { dtype, shape, data: array.data });
    }
    let data = to_bytes(&array.values, dtype)
        .map_err(|value| invalid(format!("holds {value:?}, which is no {}", dtype.name())))?;
    Ok(Array { dtype, shape, data: data.into() })
}

pub fn encode_array(Array { dtype, shape, data }: Array, in_numbers: bool) -> proto::Array {
    let (data, values) = if in_numbers {
        (Default::default(), dtype.numbers(&data).collect())
    } else {
        (data, Vec::new())
    };
    proto::Array { dtype: dtype.name(), shape: wide(&shape), data, values }
}

/// The error is the first value that does not fit.
fn to_bytes(values: &[f64], dtype: DType) -> Result<Vec<u8>, f64> {
    fn whole<T: Pod + TryFrom<i128>>(values: &[f64]) -> Result<Vec<u8>, f64> {
        let convert = |&value: &f64| {
            T::try_from(value as i128).ok().filter(|_| value.fract() == 0.0).ok_or(value)
        };
        Ok(bytemuck::pod_collect_to_vec(
            &values.iter().map(convert).collect::<Result<Vec<T>, _>>()?,
        ))
    }
    match dtype {
        DType::Bool | DType::Uint8 => whole::<u8>(values),
        DType::Int8 => whole::<i8>(values),
        DType::Int16 => whole::<i16>(values),
        DType::Int32 => whole::<i32>(values),
        DType::Int64 => whole::<i64>(values),
        DType::Float32 => Ok(values.iter().flat_map(|&v| (v as f32).to_le_bytes()).collect()),
        DType::Float64 => Ok(bytemuck::pod_collect_to_vec(values)),
    }
}
