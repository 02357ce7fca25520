//! An ONNX graph as it grows, and which of its values each TorchScript value has become.

use std::collections::HashMap;

use anyhow::{Context, Result};
use tch::{Kind, Tensor};
use troupe_policy::host;

use super::proto::{self, Attribute};
use crate::script::Operand;

/// The name of an ONNX value, and its dtype.
pub type Typed = (String, Kind);

#[derive(Default)]
pub struct Builder {
    pub graph: proto::Graph,
    /// By id. A tensor is one value, and a list of them several.
    varying: HashMap<usize, Vec<Typed>>,
}

impl Builder {
    pub fn varies(&self, operand: &Operand) -> bool {
        self.varying.contains_key(&operand.id)
    }

    pub fn bind(&mut self, operand: &Operand, name: String) {
        self.bind_list(
            operand,
            Vec::from_iter(operand.example.iter().map(|t| (name.clone(), t.kind()))),
        );
    }

    pub fn bind_list(&mut self, operand: &Operand, items: Vec<Typed>) {
        self.varying.insert(operand.id, items);
    }

    pub fn list(&self, operand: &Operand) -> Result<Vec<Typed>> {
        self.varying.get(&operand.id).cloned().context("it takes a list of constants")
    }

    /// The value of `operand`, in `kind`. ONNX promotes no types by itself.
    pub fn tensor(&mut self, operand: &Operand, kind: Kind) -> Result<String> {
        match self.varying.get(&operand.id) {
            Some(items) => {
                self.cast(items.first().context("it takes an empty list")?.clone(), kind)
            }
            None => self.constant(&example(operand)?.to_kind(kind)),
        }
    }

    pub fn cast(&mut self, (name, from): Typed, to: Kind) -> Result<String> {
        let attribute = Attribute::int("to", proto::data_type(to)?.into());
        Ok(if from == to { name } else { self.apply("Cast", [name], [attribute]) })
    }

    pub fn constant(&mut self, tensor: &Tensor) -> Result<String> {
        let name = format!("constant{}", self.graph.initializers.len());
        self.graph.initializers.push(proto::Tensor {
            dims: tensor.size(),
            data_type: proto::data_type(tensor.kind())?,
            name: name.clone(),
            raw_data: host::to_bytes(tensor),
        });
        Ok(name)
    }

    pub fn integers(&mut self, values: &[i64]) -> Result<String> {
        self.constant(&Tensor::from_slice(values))
    }

    /// Gives the name of the result.
    pub fn apply(
        &mut self,
        operator: &str,
        inputs: impl IntoIterator<Item = String>,
        attributes: impl IntoIterator<Item = Attribute>,
    ) -> String {
        let output = format!("{operator}{}", self.graph.nodes.len());
        self.graph.nodes.push(proto::Node {
            inputs: inputs.into_iter().collect(),
            output: output.clone(),
            op_type: operator.into(),
            attributes: attributes.into_iter().collect(),
        });
        output
    }

    pub fn name_result(&mut self, value: String, name: &str) {
        self.apply("Identity", [value], []);
        self.graph.nodes.last_mut().expect("it was just added").output = name.into();
    }
}

pub fn example(operand: &Operand) -> Result<&Tensor> {
    operand.example.as_ref().context("it takes or gives something other than numbers")
}
