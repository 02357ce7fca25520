//! libtorch's operators in ONNX's: all that Troupe's networks use, and those common in encoders.

use anyhow::{Result, bail, ensure};
use tch::{Kind, Tensor};

use super::builder::{Builder, example};
use super::call::Call;
use super::layers;
use super::proto::Attribute;
use crate::script::Node;

/// Those that differ only in name, with how many tensors they take.
const PLAIN: [(&str, &str, usize); 24] = [
    ("abs", "Abs", 1),
    ("add", "Add", 2),
    ("asinh", "Asinh", 1),
    ("bitwise_and", "BitwiseAnd", 2),
    ("bmm", "MatMul", 2),
    ("cos", "Cos", 1),
    ("div", "Div", 2),
    ("exp", "Exp", 1),
    ("log", "Log", 1),
    ("logical_not", "Not", 1),
    ("matmul", "MatMul", 2),
    ("maximum", "Max", 2),
    ("minimum", "Min", 2),
    ("mm", "MatMul", 2),
    ("mul", "Mul", 2),
    ("neg", "Neg", 1),
    ("pow", "Pow", 2),
    ("relu", "Relu", 1),
    ("sigmoid", "Sigmoid", 1),
    ("sin", "Sin", 1),
    ("sqrt", "Sqrt", 1),
    ("sub", "Sub", 2),
    ("tanh", "Tanh", 1),
    ("mish", "Mish", 1),
];

pub fn add(builder: &mut Builder, node: &Node, twin: &Node) -> Result<()> {
    // A trace goes on from what an in-place operator returns, so that it overwrites can be ignored.
    let name = node.kind.trim_start_matches("aten::").trim_end_matches('_');
    let (mut call, output) = (Call { builder, inputs: &node.inputs, node, twin }, &node.outputs[0]);
    match name {
        "prim::ListConstruct" => {
            let items =
                (0..node.inputs.len()).map(|place| call.own(place)).collect::<Result<_>>()?;
            builder.bind_list(output, items);
        }
        "prim::ListUnpack" => {
            for (output, (name, _)) in node.outputs.iter().zip(builder.list(&node.inputs[0])?) {
                builder.bind(output, name);
            }
        }
        "unsafe_chunk" => {
            let (axis, (input, kind)) = (call.integer(2)?, call.own(0)?);
            let (mut chunks, mut start) = (Vec::new(), 0);
            for part in example(&node.inputs[0])?.chunk(call.integer(1)?, axis) {
                let end = start + part.size()[axis.rem_euclid(part.dim() as i64) as usize];
                chunks.push((
                    call.with_lists("Slice", input.clone(), &[&[start], &[end], &[axis]], vec![])?,
                    kind,
                ));
                start = end;
            }
            builder.bind_list(output, chunks);
        }
        _ => {
            let result = compute(&mut call, name)?;
            builder.bind(output, result);
        }
    }
    Ok(())
}

/// For operators that give one tensor.
fn compute(call: &mut Call, name: &str) -> Result<String> {
    if let Some(&(_, operator, count)) = PLAIN.iter().find(|(known, ..)| *known == name) {
        ensure!(name != "div" || call.inputs.len() == 2, "it rounds");
        return call.plain(operator, count);
    }
    match name {
        "to" | "contiguous" | "clone" | "detach" | "dropout" | "feature_dropout" => call.tensor(0),
        "clamp" | "hardtanh" => call.apply("Clip", 3, vec![]),
        "softmax" => call.apply("Softmax", 1, vec![call.axis(1)?]),
        "eq" => {
            let (left, kind) = call.own(0)?;
            let right = call.tensor_as(1, kind)?;
            Ok(call.builder.apply("Equal", [left, right], []))
        }
        "masked_fill" => {
            let arguments = [call.tensor_as(1, Kind::Bool)?, call.tensor(2)?, call.tensor(0)?];
            Ok(call.builder.apply("Where", arguments, []))
        }
        "addcmul" => {
            let factors = [call.tensor(1)?, call.tensor(2)?];
            let terms = [call.tensor(0)?, call.builder.apply("Mul", factors, [])];
            Ok(call.builder.apply("Add", terms, []))
        }
        "argmax" => {
            let ((input, _), keeps) = (call.own(0)?, Attribute::int("keepdims", call.integer(2)?));
            let attributes = [call.axis(1)?, keeps];
            Ok(call.builder.apply("ArgMax", [input], attributes))
        }
        "sum" | "mean" => {
            ensure!(call.inputs.len() == 4, "it mixes the rows of a batch");
            let (input, keeps) = (call.tensor(0)?, Attribute::int("keepdims", call.integer(2)?));
            let operator = if name == "sum" { "ReduceSum" } else { "ReduceMean" };
            call.with_lists(operator, input, &[&call.integers(1)?], vec![keeps])
        }
        _ => rearrange(call, name),
    }
}

fn rearrange(call: &mut Call, name: &str) -> Result<String> {
    let rank = call.result()?.dim() as i64;
    match name {
        "reshape" | "view" | "flatten" | "squeeze" | "unsqueeze" => {
            let input = call.tensor(0)?;
            call.reshape(input)
        }
        "permute" => {
            let order = call.integers(1)?.iter().map(|axis| axis.rem_euclid(rank)).collect();
            call.apply("Transpose", 1, vec![Attribute::ints("perm", order)])
        }
        "transpose" => {
            let mut order = Vec::from_iter(0..rank);
            order.swap(
                call.integer(1)?.rem_euclid(rank) as usize,
                call.integer(2)?.rem_euclid(rank) as usize,
            );
            call.apply("Transpose", 1, vec![Attribute::ints("perm", order)])
        }
        "narrow" | "slice" => {
            let bound = |place, none| if call.has(place) { call.integer(place) } else { Ok(none) };
            let (axis, start, second, step) =
                (call.integer(1)?, bound(2, 0)?, bound(3, i64::MAX)?, bound(4, 1)?);
            let (input, end) =
                (call.tensor(0)?, if name == "narrow" { start + second } else { second });
            call.with_lists("Slice", input, &[&[start], &[end], &[axis], &[step]], vec![])
        }
        "select" | "index_select" => {
            let (arguments, axis) =
                ([call.tensor(0)?, call.tensor_as(2, Kind::Int64)?], call.axis(1)?);
            Ok(call.builder.apply("Gather", arguments, [axis]))
        }
        "embedding" => {
            let arguments = [call.tensor(0)?, call.tensor_as(1, Kind::Int64)?];
            Ok(call.builder.apply("Gather", arguments, []))
        }
        "expand_as" => {
            let (like, _) = call.own(1)?;
            let arguments = [call.tensor(0)?, call.builder.apply("Shape", [like], [])];
            Ok(call.builder.apply("Expand", arguments, []))
        }
        "cat" | "stack" => {
            let (kind, axis, mut parts) =
                (call.result().map(Tensor::kind)?, call.integer(1)?, Vec::new());
            for part in call.builder.list(&call.inputs[0])? {
                let part = call.builder.cast(part, kind)?;
                parts.push(if name == "cat" {
                    part
                } else {
                    call.with_lists("Unsqueeze", part, &[&[axis]], vec![])?
                });
            }
            Ok(call.builder.apply("Concat", parts, [Attribute::int("axis", axis)]))
        }
        _ => match layers::translate(call, name)? {
            Some(result) => Ok(result),
            None => bail!("Troupe does not know this operator, though `torch.onnx.export` may"),
        },
    }
}
