//! Each of libtorch's operators that the network uses, in ONNX's.

use anyhow::{Result, bail, ensure};
use tch::{Kind, Tensor};
use troupe_policy::host;

use super::builder::{Builder, Typed, example};
use super::proto::Attribute;
use crate::script::{Node, Operand};

/// `twin` is the same node, run on a larger batch.
pub fn add(builder: &mut Builder, node: &Node, twin: &Node) -> Result<()> {
    // A trace goes on from what an in-place operator returns, so that it overwrites can be ignored.
    let name = node.kind.trim_start_matches("aten::").trim_end_matches('_');
    let (inputs, output) = (&node.inputs, &node.outputs[0]);
    match name {
        "prim::ListConstruct" => {
            let items = inputs.iter().map(|item| own(builder, item)).collect::<Result<_>>()?;
            builder.bind_list(output, items);
        }
        "prim::ListUnpack" => {
            for (output, (name, _)) in node.outputs.iter().zip(builder.list(&inputs[0])?) {
                builder.bind(output, name);
            }
        }
        "unsafe_chunk" => {
            let chunks = chunk(builder, inputs)?;
            builder.bind_list(output, chunks);
        }
        _ => {
            let result = compute(builder, name, node, twin)?;
            builder.bind(output, result);
        }
    }
    Ok(())
}

/// For operators that give one tensor.
fn compute(builder: &mut Builder, name: &str, node: &Node, twin: &Node) -> Result<String> {
    let (inputs, result) = (&node.inputs, example(&node.outputs[0])?);
    let kind = result.kind();
    // The first `count` arguments that are not None, in the result's dtype.
    let tensors = |builder: &mut Builder, count: usize| {
        let given = inputs[..count].iter().filter(|input| input.example.is_some());
        given.map(|input| builder.tensor(input, kind)).collect::<Result<Vec<_>>>()
    };
    let plain = |builder: &mut Builder, operator: &str, count: usize| {
        // Past them is at most a factor, such as `alpha`.
        let is_neutral = |extra: &Operand| extra.example.iter().all(|t| t.double_value(&[]) == 1.0);
        ensure!(inputs[count..].iter().all(is_neutral), "it has a factor");
        let arguments = tensors(builder, count)?;
        Ok(builder.apply(operator, arguments, []))
    };
    let integers = |place: usize| example(&inputs[place]).map(host::to_vec::<i64>);
    let axis = |place: usize| integers(place).map(|values| Attribute::int("axis", values[0]));

    Ok(match name {
        "to" => builder.tensor(&inputs[0], kind)?,
        "relu" => plain(builder, "Relu", 1)?,
        "sigmoid" => plain(builder, "Sigmoid", 1)?,
        "tanh" => plain(builder, "Tanh", 1)?,
        "add" => plain(builder, "Add", 2)?,
        "sub" => plain(builder, "Sub", 2)?,
        "mul" => plain(builder, "Mul", 2)?,
        "div" => plain(builder, "Div", 2)?,
        "clamp" => {
            let bound = |input: &Operand| match input.example {
                Some(_) => builder.tensor(input, kind),
                None => Ok(String::new()),
            };
            let arguments = inputs.iter().map(bound).collect::<Result<Vec<_>>>()?;
            builder.apply("Clip", arguments, [])
        }
        "eq" => {
            let (left, kind) = own(builder, &inputs[0])?;
            let right = builder.tensor(&inputs[1], kind)?;
            builder.apply("Equal", [left, right], [])
        }
        "addcmul" => {
            let mut arguments = tensors(builder, 3)?;
            let product = builder.apply("Mul", arguments.split_off(1), []);
            builder.apply("Add", arguments.into_iter().chain([product]), [])
        }
        "linear" => {
            ensure!(result.dim() == 2, "its input is not a matrix");
            let arguments = tensors(builder, 3)?;
            builder.apply("Gemm", arguments, [Attribute::int("transB", 1)])
        }
        "_convolution" => {
            ensure!(integers(6)? == [0], "it is transposed");
            let arguments = tensors(builder, 3)?;
            let attributes = [
                Attribute::ints("strides", integers(3)?),
                Attribute::ints("pads", integers(4)?.repeat(2)),
                Attribute::ints("dilations", integers(5)?),
                Attribute::int("group", integers(8)?[0]),
            ];
            builder.apply("Conv", arguments, attributes)
        }
        "argmax" => {
            let (input, _) = own(builder, &inputs[0])?;
            builder.apply(
                "ArgMax",
                [input],
                [axis(1)?, Attribute::int("keepdims", integers(2)?[0])],
            )
        }
        "reshape" | "view" | "flatten" | "unsqueeze" => {
            let sizes = result.size().into_iter().zip(example(&twin.outputs[0])?.size());
            let shape: Vec<_> =
                sizes.map(|(one, other)| if one == other { one } else { -1 }).collect();
            let arguments = [builder.tensor(&inputs[0], kind)?, builder.integers(&shape)?];
            builder.apply("Reshape", arguments, [])
        }
        "permute" => {
            let order =
                integers(1)?.iter().map(|axis| axis.rem_euclid(result.dim() as i64)).collect();
            let arguments = tensors(builder, 1)?;
            builder.apply("Transpose", arguments, [Attribute::ints("perm", order)])
        }
        "select" => {
            let index = builder.constant(&Tensor::from(integers(2)?[0]))?;
            let input = builder.tensor(&inputs[0], kind)?;
            builder.apply("Gather", [input, index], [axis(1)?])
        }
        "cat" | "stack" => {
            let mut parts = Vec::new();
            for part in builder.list(&inputs[0])? {
                let mut part = builder.cast(part, kind)?;
                if name == "stack" {
                    let axes = builder.integers(&integers(1)?)?;
                    part = builder.apply("Unsqueeze", [part, axes], []);
                }
                parts.push(part);
            }
            builder.apply("Concat", parts, [axis(1)?])
        }
        _ => bail!("Troupe does not know this operator"),
    })
}

fn chunk(builder: &mut Builder, inputs: &[Operand]) -> Result<Vec<Typed>> {
    let [count, axis] = [1, 2].map(|place| example(&inputs[place]).map(|t| t.int64_value(&[])));
    let (axis, whole, (input, kind)) = (axis?, example(&inputs[0])?, own(builder, &inputs[0])?);
    let (mut chunks, mut start) = (Vec::new(), 0);
    for part in whole.chunk(count?, axis) {
        let end = start + part.size()[axis.rem_euclid(whole.dim() as i64) as usize];
        let mut arguments = vec![input.clone()];
        for value in [start, end, axis] {
            arguments.push(builder.integers(&[value])?);
        }
        chunks.push((builder.apply("Slice", arguments, []), kind));
        start = end;
    }
    Ok(chunks)
}

/// The value of `operand`, in its own dtype.
fn own(builder: &mut Builder, operand: &Operand) -> Result<(String, Kind)> {
    let kind = example(operand)?.kind();
    Ok((builder.tensor(operand, kind)?, kind))
}
