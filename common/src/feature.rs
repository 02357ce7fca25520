//! The feature functions, as far as they need no tensors: their settings, widths and domains.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::schema::MAX_CHOICES;
use crate::space::DType;

/// What the position vector takes. It gives twice as many values.
pub const POSITIONS: usize = 32;
/// From the least id to the greatest, since they index one table.
const MAX_ID_SPAN: u64 = 1 << 24;

/// An entry of `network.features`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "toml::Table")]
pub struct Feature {
    pub path: String,
    #[serde(flatten)]
    pub function: Function,
}

/// `docs/agents.md` defines each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "function", rename_all = "snake_case", deny_unknown_fields)]
pub enum Function {
    Numbers {},
    Image {},
    Divide { by: f64 },
    SqrtOneHot { max: f64 },
    DivOneHot { max: f64, ratio: f64 },
    ClipOneHot { n: usize },
    ReorderOneHot(Reorder),
    ReorderBooleanVector(Reorder),
    Binary { bits: usize },
    Position {},
    Polar {},
}

/// From ids to slots below `n`, by exactly one of `map` and `table`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reorder {
    pub n: usize,
    /// Pairs of an id and its slot.
    pub map: Option<Vec<(i64, i64)>>,
    /// Each id's slot, or −1 for an id that never comes.
    pub table: Option<Vec<i64>>,
    /// If set, a value is a place in this list of ids.
    pub transform: Option<Vec<i64>>,
}

/// The values that a function has an answer for.
#[derive(Clone, Debug, PartialEq)]
pub enum Domain {
    Numbers,
    Bits(usize),
    /// With their slots.
    Ids(BTreeMap<i64, i64>),
}

impl TryFrom<toml::Table> for Feature {
    type Error = String;

    fn try_from(mut table: toml::Table) -> Result<Self, String> {
        let Some(toml::Value::String(path)) = table.remove("path") else {
            return Err("it needs a `path`, such as \"observation.health\"".into());
        };
        let function = Function::deserialize(table).map_err(|error| error.message().to_owned())?;
        function.domain()?;
        Ok(Self { path, function })
    }
}

impl Function {
    /// It fails if the settings make no sense.
    pub fn domain(&self) -> Result<Domain, String> {
        let require = |holds: bool, rule: &str| holds.then_some(()).ok_or(rule.to_owned());
        let domain = match *self {
            Function::Divide { by } => {
                require((by as f32).is_normal(), "`by` must be finite, and not zero")
                    .map(|()| Domain::Numbers)
            }
            Function::SqrtOneHot { max } | Function::DivOneHot { max, .. }
                if max.is_nan() || max < 0.0 =>
            {
                Err("`max` must be 0 or more".into())
            }
            Function::DivOneHot { ratio, .. } => {
                require(ratio > 0.0, "`ratio` must be over 0").map(|()| Domain::Numbers)
            }
            Function::Binary { bits } => require((1..64).contains(&bits), "`bits` must be 1 to 63")
                .map(|()| Domain::Bits(bits)),
            Function::ReorderOneHot(ref reorder) | Function::ReorderBooleanVector(ref reorder) => {
                reorder.slots().map(Domain::Ids)
            }
            _ => Ok(Domain::Numbers),
        }?;
        require(
            (1..=MAX_CHOICES).contains(&self.new_axis()),
            &format!("it must give 1 to {MAX_CHOICES} features for a value"),
        )?;
        Ok(domain)
    }

    /// How many features it gives for a leaf of `size` values.
    pub fn width(&self, size: usize) -> usize {
        match self {
            Function::ReorderBooleanVector(_) | Function::Position {} | Function::Polar {} => {
                self.new_axis()
            }
            _ => size * self.new_axis(),
        }
    }

    /// The length of the axis that it adds, or that it puts in place of the last.
    pub fn new_axis(&self) -> usize {
        match *self {
            Function::Numbers {} | Function::Image {} | Function::Divide { .. } => 1,
            Function::SqrtOneHot { max } => (max.sqrt() as usize).saturating_add(1),
            Function::DivOneHot { max, ratio } => ((max / ratio) as usize).saturating_add(1),
            Function::ClipOneHot { n } | Function::Binary { bits: n } => n,
            Function::ReorderOneHot(Reorder { n, .. })
            | Function::ReorderBooleanVector(Reorder { n, .. }) => n,
            Function::Position {} => 2 * POSITIONS,
            Function::Polar {} => 3,
        }
    }

    /// Whether it can take `size` values of this dtype together.
    pub fn check_input(&self, dtype: DType, size: usize) -> Result<(), String> {
        use Function::*;
        match self {
            ClipOneHot { .. } | ReorderOneHot(_) | ReorderBooleanVector(_) | Binary { .. }
                if dtype.is_float() =>
            {
                Err("its function takes only integers".into())
            }
            Position {} if size != 1 && size != POSITIONS => {
                Err(format!("`position` takes 1 value or {POSITIONS}, and not {size}"))
            }
            Polar {} if size != 2 => Err(format!("`polar` takes 2 values, and not {size}")),
            _ => Ok(()),
        }
    }
}

impl Reorder {
    fn slots(&self) -> Result<BTreeMap<i64, i64>, String> {
        let mut slots: BTreeMap<i64, i64> = match (&self.map, &self.table) {
            (Some(map), None) => map.iter().copied().collect(),
            (None, Some(table)) => {
                (0..).zip(table.iter().copied()).filter(|&(_, slot)| slot != -1).collect()
            }
            _ => return Err("give exactly one of `map` and `table`".into()),
        };
        if self.map.as_ref().is_some_and(|map| map.len() != slots.len()) {
            return Err("`map` has an id twice".into());
        } else if let Some(slot) = slots.values().find(|&&slot| !(0..self.n as i64).contains(&slot))
        {
            return Err(format!("slot {slot} is not between 0 and `n` − 1"));
        } else if let Some(ids) = &self.transform {
            slots =
                (0..).zip(ids).filter_map(|(place, id)| Some((place, *slots.get(id)?))).collect();
        }
        match slots.first_key_value().zip(slots.last_key_value()) {
            Some(((&least, _), (&greatest, _))) if least.abs_diff(greatest) < MAX_ID_SPAN => {
                Ok(slots)
            }
            _ => Err(format!("there must be ids, all within {MAX_ID_SPAN} of each other")),
        }
    }
}

impl Domain {
    /// Describes the first value that is not in it.
    pub fn find_outside(&self, dtype: DType, data: &[u8]) -> Option<String> {
        let integers = || {
            let exact = |(bytes, number): (&[u8], f64)| {
                bytes.try_into().map_or(number as i64, i64::from_le_bytes)
            };
            data.chunks_exact(dtype.bytes()).zip(dtype.numbers(data)).map(exact)
        };
        match self {
            Domain::Numbers => None,
            Domain::Bits(bits) => integers()
                .find(|value| value >> bits != 0)
                .map(|value| format!("{value}, which does not fit in {bits} bits,")),
            Domain::Ids(slots) => integers()
                .find(|id| !slots.contains_key(id))
                .map(|id| format!("{id}, an id with no slot,")),
        }
    }
}

/// αx + β, kept between `low` and `high`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine {
    pub alpha: f64,
    pub beta: f64,
    pub low: f64,
    pub high: f64,
}

impl Affine {
    /// With x clipped to [−1, 1].
    pub fn new(alpha: f64, beta: f64) -> Self {
        Self { alpha, beta, low: beta - alpha.abs(), high: beta + alpha.abs() }
    }

    /// From [−1, 1] to the bounds. If one is infinite, x is not scaled, and zero goes to the nearest
    /// value that is allowed.
    pub fn between(low: f64, high: f64) -> Result<Self, String> {
        match high - low {
            f64::INFINITY => Ok(Self { alpha: 1.0, beta: 0f64.clamp(low, high), low, high }),
            range @ 0.0.. => Ok(Self { alpha: range / 2.0, beta: low + range / 2.0, low, high }),
            _ => Err(format!("its lower bound, {low}, is above its upper one, {high}")),
        }
    }

    pub fn unclipped(self) -> Self {
        Self { low: f64::NEG_INFINITY, high: f64::INFINITY, ..self }
    }

    pub fn apply(self, x: f64) -> f64 {
        (self.alpha * x + self.beta).clamp(self.low, self.high)
    }
}
