//! The feature functions, on tensors. [`Function`] lists them, and `docs/agents.md` defines each.
//!
//! The free functions check their input, and so wait for its device. The network uses [`Encoding`],
//! whose input has been checked on the host.

use tch::{Device, Kind, Tensor};
pub use troupe_common::feature::{Affine, Function, Reorder};
use troupe_common::feature::{Domain, POSITIONS};
use troupe_common::space::DType;

use crate::host::{self, as_float, as_kind};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FeatureError(String);

/// Gives float32. One-hots and bits are on a new last axis. The boolean vector, the position vector
/// and `polar` take the place of the last one.
pub fn encode(function: &Function, values: &Tensor) -> Result<Tensor, FeatureError> {
    let domain = function.domain().map_err(FeatureError)?;
    let dtype = if values.is_floating_point() { DType::Float64 } else { DType::Int64 };
    let last_axis = values.size().pop().ok_or(FeatureError("it takes at least one axis".into()))?;
    function.check_input(dtype, last_axis as usize).map_err(FeatureError)?;
    if let Function::ReorderOneHot(reorder) | Function::ReorderBooleanVector(reorder) = function
        && reorder.map.is_some()
        && values.dim() != 1
    {
        return Err(FeatureError("a `map` takes one axis".into()));
    }
    refuse_nan(values)?;
    if let Some(value) =
        domain.find_outside(dtype, &host::to_bytes(&values.to_kind(host::kind_of(dtype))))
    {
        return Err(FeatureError(format!("there is {value} in the input")));
    }
    Ok(Encoding::new(function.clone(), &domain, values.device()).forward(values))
}

/// In float32, with a new unit `axis` if there is one.
pub fn divide(values: &Tensor, by: f64, axis: Option<i64>) -> Result<Tensor, FeatureError> {
    let quotient = encode(&Function::Divide { by }, values)?;
    let Some(axis) = axis else { return Ok(quotient) };
    quotient.f_unsqueeze(axis).map_err(|_| FeatureError(format!("there is no axis {axis}")))
}

/// `affines` are one for all values, or one for each place on the last axis.
pub fn affine_transform(values: &Tensor, affines: &[Affine]) -> Result<Tensor, FeatureError> {
    if affines.len() != 1 && values.size().last() != Some(&(affines.len() as i64)) {
        return Err(FeatureError(format!(
            "{} transforms do not fit {:?}",
            affines.len(),
            values.size()
        )));
    }
    refuse_nan(values)?;
    let values =
        &if values.is_floating_point() { values.shallow_clone() } else { as_float(values) };
    Ok(Affines::new(affines, values.kind(), values.device()).forward(values))
}

fn refuse_nan(values: &Tensor) -> Result<(), FeatureError> {
    (values.isnan().any().int64_value(&[]) == 0)
        .then_some(())
        .ok_or(FeatureError("there is NaN in the input".into()))
}

/// Each field of several [`Affine`]s.
pub(crate) struct Affines([Tensor; 4]);

impl Affines {
    pub fn new(affines: &[Affine], kind: Kind, device: Device) -> Self {
        let fields: [fn(&Affine) -> f64; 4] = [|a| a.alpha, |a| a.beta, |a| a.low, |a| a.high];
        Self(fields.map(|field| {
            Tensor::from_slice(&Vec::from_iter(affines.iter().map(field))).to_kind(kind).to(device)
        }))
    }

    pub fn forward(&self, values: &Tensor) -> Tensor {
        let [alpha, beta, low, high] = &self.0;
        (values * alpha + beta).maximum(low).minimum(high)
    }
}

/// A function with its constants. It gives something finite for any finite value.
pub(crate) struct Encoding {
    function: Function,
    /// One for each place on the new axis: its index, its bit, or its frequency.
    axis: Tensor,
    /// The least id, and the slots of all from there to the greatest.
    slots: Option<(i64, Tensor)>,
}

impl Encoding {
    pub fn new(function: Function, domain: &Domain, device: Device) -> Self {
        let places = 0..function.new_axis() as i64;
        let axis = match function {
            Function::Binary { .. } => {
                Tensor::from_slice(&Vec::from_iter(places.rev().map(|bit| 1i64 << bit)))
            }
            Function::Position {} => {
                let frequency = |k| 10_000f64.powf(-(k as f64) / POSITIONS as f64) as f32;
                Tensor::from_slice(&Vec::from_iter((0..POSITIONS).map(frequency)))
            }
            _ => Tensor::from_slice(&Vec::from_iter(places)),
        };
        let slots = match domain {
            Domain::Ids(slots) => {
                slots.keys().next().zip(slots.keys().last()).map(|(&least, &greatest)| {
                    let table = (least..=greatest).map(|id| slots.get(&id).copied().unwrap_or(0));
                    (least, Tensor::from_slice(&Vec::from_iter(table)).view([-1, 1]).to(device))
                })
            }
            _ => None,
        };
        Self { function, axis: axis.to(device), slots }
    }

    pub fn forward(&self, values: &Tensor) -> Tensor {
        let (integers, last) =
            (|| as_kind(values, Kind::Int64), self.function.new_axis() as i64 - 1);
        let one_hot = |indices: Tensor| {
            as_float(
                &as_kind(&indices, Kind::Int64).clamp(0, last).unsqueeze(-1).eq_tensor(&self.axis),
            )
        };
        let reordered = || {
            let (least, table) = self.slots.as_ref().expect("it has ids");
            let places = (integers() - *least).clamp(0, table.size()[0] - 1);
            as_float(&Tensor::embedding(table, &places, -1, false, false).eq_tensor(&self.axis))
        };
        match self.function {
            Function::Numbers {} | Function::Image {} => as_float(values),
            Function::Divide { by } => as_float(values) / by,
            // Float32 would round a root that is just below a whole number up to it.
            Function::SqrtOneHot { max } => {
                one_hot(as_kind(values, Kind::Double).clamp(0.0, max).sqrt())
            }
            Function::DivOneHot { max, ratio } => one_hot(as_float(values).clamp(0.0, max) / ratio),
            Function::ClipOneHot { .. } => one_hot(integers()),
            Function::ReorderOneHot(_) => reordered(),
            Function::ReorderBooleanVector(_) => {
                reordered().sum_dim_intlist(-2, false, Kind::Float).clamp(0.0, 1.0)
            }
            Function::Binary { .. } => as_float(
                &integers().unsqueeze(-1).bitwise_and_tensor(&self.axis).eq_tensor(&self.axis),
            ),
            Function::Position {} => {
                let angles = as_float(values) * &self.axis;
                Tensor::stack(&[angles.sin(), angles.cos()], -1).flatten(-2, -1)
            }
            Function::Polar {} => {
                let values = as_float(values);
                let [radius, angle] = [0, 1].map(|place| values.narrow(-1, place, 1));
                Tensor::cat(&[radius, angle.cos(), angle.sin()], -1)
            }
        }
    }
}
