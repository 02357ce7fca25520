//! How an input that is no image becomes numbers for the MLP.

use tch::{Device, Tensor};
use troupe_common::feature::{Affine, Domain, Function};
use troupe_common::space::{Choice, DType, Leaf};
use troupe_common::spaces::{Role, Spaces};

use crate::features::Encoding;
use crate::host::{as_float, as_kind};
use crate::parameters::{Layout, Parameters};
use crate::scale::Scale;

/// In standard deviations. A feature that was constant so far must not swamp the others.
const OBSERVATION_CLIP: f64 = 10.0;
/// Integers with no more values than this are taken for categories.
const MAX_CODES: f64 = 32.0;
/// Past this many features, a leaf's codes are left as numbers.
const MAX_CODED_WIDTH: usize = 1 << 16;
/// Wider bounds of integers stand for "unbounded".
const MAX_RANGE: f64 = 65_535.0;

pub struct Flattened {
    /// Its place among the inputs.
    pub input: usize,
    pub width: usize,
    /// In words for the user.
    pub description: String,
    size: i64,
    method: Method,
}

enum Method {
    Numbers,
    Normalized(Scale),
    /// Less the first, over the second.
    Rescaled(Tensor, Tensor),
    /// For each feature: the element that it looks at, unless there is only one, and the value that it looks for.
    OneHots {
        elements: Option<Tensor>,
        values: Tensor,
    },
    Function(Encoding),
    /// Keeps a reward's sign and rough size, whatever its scale.
    Squashed,
}

impl Flattened {
    pub fn new(
        layout: &mut Layout,
        spaces: &Spaces,
        input: usize,
        normalizes: bool,
        device: Device,
    ) -> Self {
        let ((path, leaf), role) = (&spaces.observation().leaves()[input], &spaces.roles()[input]);
        let size = leaf.size();
        let with = |width, description: &str, method| Self {
            input,
            width,
            description: description.into(),
            size: size as i64,
            method,
        };
        let function = |function: &Function, domain| {
            let method = Method::Function(Encoding::new(function.clone(), domain, device));
            with(
                function.width(size),
                if *domain == Domain::Bits(8) { "bits" } else { "its function" },
                method,
            )
        };
        let rescaled = |pairs: Vec<(f64, f64)>| {
            let (shifts, scales): (Vec<_>, Vec<_>) =
                pairs.into_iter().map(|(a, b)| (a as f32, b as f32)).unzip();
            let [shifts, scales] = [shifts, scales].map(|all| Tensor::from_slice(&all).to(device));
            with(size, "numbers, scaled by their bounds", Method::Rescaled(shifts, scales))
        };
        let one_hots = |choices: Vec<Choice>| {
            let features = (0..).zip(choices).flat_map(|(element, choice)| {
                (choice.start..=choice.last()).map(move |value| (element, value))
            });
            let (elements, values): (Vec<i64>, Vec<i64>) = features.unzip();
            let [elements, values] =
                [elements, values].map(|all| Tensor::from_slice(&all).to(device));
            with(
                values.numel(),
                "one-hots",
                Method::OneHots { elements: (size > 1).then_some(elements), values },
            )
        };
        let mut numbers = || match normalizes {
            true => with(
                size,
                "numbers, normalised",
                Method::Normalized(Scale::new(layout, path, size)),
            ),
            false => with(size, "numbers", Method::Numbers),
        };

        match (role, leaf) {
            (Role::Observed(Some((Function::Numbers {}, _))), _) => numbers(),
            (Role::Observed(Some((chosen, domain))), _) => function(chosen, domain),
            (Role::PreviousReward, _) => with(1, "its asinh", Method::Squashed),
            (&Role::PreviousAction(place), Leaf::Continuous { .. }) => {
                let reals = &spaces.layout().reals[spaces.layout().leaves[place].1.clone()];
                rescaled(
                    reals
                        .iter()
                        .map(|&Affine { alpha, beta, .. }| {
                            (beta, if alpha > 0.0 { alpha } else { 1.0 })
                        })
                        .collect(),
                )
            }
            (_, Leaf::Discrete { .. } | Leaf::MultiDiscrete { .. }) => {
                one_hots(leaf.choices().expect("it is discrete"))
            }
            (_, Leaf::MultiBinary { .. } | Leaf::Box { dtype: DType::Bool, .. }) => {
                with(size, "numbers", Method::Numbers)
            }
            (_, &Leaf::Box { dtype, ref shape, low: Some(low), high: Some(high) })
                if !dtype.is_float() =>
            {
                let (range, fits) = (high - low, |width: usize| size * width <= MAX_CODED_WIDTH);
                let codes = Choice { n: (range.min(MAX_CODES) as usize) + 1, start: low as i64 };
                if (2.0..MAX_CODES).contains(&range) && fits(codes.n) {
                    one_hots(vec![codes; size])
                } else if dtype == DType::Uint8 && range >= MAX_CODES && shape.len() > 1 && fits(8)
                {
                    // A grid of codes whose bounds are only those of its dtype, as MiniGrid's is.
                    function(&Function::Binary { bits: 8 }, &Domain::Bits(8))
                } else if (1.0..=MAX_RANGE).contains(&range) && !normalizes {
                    rescaled(vec![(low, range)])
                } else {
                    numbers()
                }
            }
            _ => numbers(),
        }
    }

    /// From `[B, ..leaf shape]` to `[B, width]`.
    pub fn forward(&self, parameters: &Parameters, leaf: &Tensor) -> Tensor {
        let values = leaf.reshape([-1, self.size]);
        match &self.method {
            Method::Numbers => as_float(&values),
            Method::Normalized(scale) => scale
                .normalize(parameters, &as_float(&values))
                .clamp_(-OBSERVATION_CLIP, OBSERVATION_CLIP),
            Method::Rescaled(shifts, scales) => (as_float(&values) - shifts) / scales,
            Method::OneHots { elements, values: sought } => {
                let values = as_kind(&values, sought.kind());
                as_float(
                    &elements
                        .as_ref()
                        .map_or(values.shallow_clone(), |all| values.index_select(1, all))
                        .eq_tensor(sought),
                )
            }
            Method::Function(encoding) => {
                encoding.forward(&values).reshape([-1, self.width as i64])
            }
            Method::Squashed => values.asinh(),
        }
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.method, Method::Numbers)
    }

    pub fn scale(&self) -> Option<&Scale> {
        if let Method::Normalized(scale) = &self.method { Some(scale) } else { None }
    }
}
