//! One node of a TorchScript graph, as a translation sees it.

use anyhow::{Result, ensure};
use tch::{Kind, Tensor};
use troupe_policy::host;

use super::builder::{Builder, Typed, example};
use super::proto::Attribute;
use crate::script::{Node, Operand};

pub struct Call<'a> {
    pub builder: &'a mut Builder,
    pub inputs: &'a [Operand],
    pub node: &'a Node,
    /// The same node, run on a larger batch.
    pub twin: &'a Node,
}

impl Call<'_> {
    pub fn result(&self) -> Result<&Tensor> {
        example(&self.node.outputs[0])
    }

    pub fn has(&self, place: usize) -> bool {
        self.inputs.get(place).is_some_and(|input| input.example.is_some())
    }

    /// An argument, in the result's dtype. None is ONNX's empty name.
    pub fn tensor(&mut self, place: usize) -> Result<String> {
        if self.has(place) {
            self.tensor_as(place, self.result()?.kind())
        } else {
            Ok(String::new())
        }
    }

    pub fn tensor_as(&mut self, place: usize, kind: Kind) -> Result<String> {
        let [one, other] = [self.node, self.twin].map(|node| example(&node.inputs[place]));
        let is_fixed = self.builder.varies(&self.inputs[place]) || one?.equal(other?);
        ensure!(is_fixed, "it computes with the size of the batch");
        self.builder.tensor(&self.inputs[place], kind)
    }

    /// An argument, in its own dtype.
    pub fn own(&mut self, place: usize) -> Result<Typed> {
        let kind = example(&self.inputs[place])?.kind();
        Ok((self.tensor_as(place, kind)?, kind))
    }

    pub fn integers(&self, place: usize) -> Result<Vec<i64>> {
        example(&self.inputs[place]).map(host::to_vec)
    }

    pub fn integer(&self, place: usize) -> Result<i64> {
        Ok(example(&self.inputs[place])?.f_int64_value(&[])?)
    }

    pub fn number(&self, place: usize) -> Result<f64> {
        Ok(example(&self.inputs[place])?.f_double_value(&[])?)
    }

    pub fn axis(&self, place: usize) -> Result<Attribute> {
        Ok(Attribute::int("axis", self.integer(place)?))
    }

    /// An ONNX operator on the first `count` arguments.
    pub fn apply(
        &mut self,
        operator: &str,
        count: usize,
        attributes: Vec<Attribute>,
    ) -> Result<String> {
        let arguments = (0..count).map(|place| self.tensor(place)).collect::<Result<Vec<_>>>()?;
        Ok(self.builder.apply(operator, arguments, attributes))
    }

    /// As [`Self::apply`], where any further argument is a factor or a mode that must do nothing.
    pub fn plain(&mut self, operator: &str, count: usize) -> Result<String> {
        let mut extras = (count..self.inputs.len()).filter(|&place| self.has(place));
        ensure!(
            extras.all(|place| self.number(place).is_ok_and(|factor| factor == 1.0)),
            "it has a factor"
        );
        self.apply(operator, count, Vec::new())
    }

    /// An ONNX operator on `input`, and then on lists of integers.
    pub fn with_lists(
        &mut self,
        operator: &str,
        input: String,
        lists: &[&[i64]],
        attributes: Vec<Attribute>,
    ) -> Result<String> {
        let lists =
            lists.iter().map(|list| self.builder.integers(list)).collect::<Result<Vec<_>>>()?;
        Ok(self.builder.apply(operator, [input].into_iter().chain(lists), attributes))
    }

    /// Gives `input` the result's shape.
    pub fn reshape(&mut self, input: String) -> Result<String> {
        let sizes = self.result()?.size().into_iter().zip(example(&self.twin.outputs[0])?.size());
        let shape: Vec<_> = sizes.map(|(one, other)| if one == other { one } else { -1 }).collect();
        ensure!(
            shape.iter().filter(|&&size| size < 0).count() < 2,
            "two of its axes follow the batch"
        );
        self.with_lists("Reshape", input, &[&shape], Vec::new())
    }
}
