//! The operators behind a network's layers.

use anyhow::{Result, ensure};
use tch::Tensor;
use tch::kind::FLOAT_CPU;

use super::builder::example;
use super::call::Call;
use super::proto::Attribute;

/// `None` for an operator that is no layer's.
pub fn translate(call: &mut Call, name: &str) -> Result<Option<String>> {
    let epsilon =
        |call: &Call, place| call.number(place).map(|value| Attribute::float("epsilon", value));
    Ok(Some(match name {
        "linear" if call.result()?.dim() == 2 => {
            call.apply("Gemm", 3, vec![Attribute::int("transB", 1)])?
        }
        "linear" => {
            let factors =
                [call.tensor(0)?, call.builder.constant(&example(&call.inputs[1])?.tr())?];
            let product = call.builder.apply("MatMul", factors, []);
            scale_and_shift(call, product, [("Add", 2)], &[-1])?
        }
        "_convolution" => {
            ensure!(call.integer(6)? == 0, "it is transposed");
            let attributes = vec![
                Attribute::ints("strides", call.integers(3)?),
                Attribute::ints("pads", call.integers(4)?.repeat(2)),
                Attribute::ints("dilations", call.integers(5)?),
                Attribute::int("group", call.integer(8)?),
            ];
            call.apply("Conv", 3, attributes)?
        }
        "max_pool2d" => {
            let extra = [
                Attribute::ints("dilations", pair(call, 4)?),
                Attribute::int("ceil_mode", call.integer(5)?),
            ];
            pool(call, "MaxPool", extra)?
        }
        "avg_pool2d" => {
            ensure!(!call.has(6), "it has its own divisor");
            let extra = [
                Attribute::int("ceil_mode", call.integer(4)?),
                Attribute::int("count_include_pad", call.integer(5)?),
            ];
            pool(call, "AveragePool", extra)?
        }
        "adaptive_avg_pool2d" if pair(call, 1)? == [1, 1] => {
            call.apply("GlobalAveragePool", 1, vec![])?
        }
        "batch_norm" => {
            ensure!((1..5).all(|place| call.has(place)), "it lacks weights or running statistics");
            call.apply("BatchNormalization", 5, vec![epsilon(call, 7)?])?
        }
        "layer_norm" => {
            let shape = call.integers(1)?;
            let attributes = [Attribute::int("axis", -(shape.len() as i64)), epsilon(call, 4)?];
            let arguments =
                [call.tensor(0)?, call.builder.constant(&Tensor::ones(&shape, FLOAT_CPU))?];
            let normalized = call.builder.apply("LayerNormalization", arguments, attributes);
            scale_and_shift(call, normalized, [("Mul", 2), ("Add", 3)], &shape)?
        }
        "group_norm" => {
            // As instances, since ONNX's own GroupNormalization changed its meaning in opset 21.
            let (groups, input) = (call.integer(1)?, call.tensor(0)?);
            let mut arguments =
                vec![call.with_lists("Reshape", input, &[&[0, groups, -1]], vec![])?];
            for value in [1f32, 0.0] {
                arguments.push(
                    call.builder.constant(&Tensor::from_slice(&vec![value; groups as usize]))?,
                );
            }
            let attribute = epsilon(call, 4)?;
            let normalized = call.builder.apply("InstanceNormalization", arguments, [attribute]);
            let (maps, by_channel) =
                (call.reshape(normalized)?, [vec![-1], vec![1; call.result()?.dim() - 2]].concat());
            scale_and_shift(call, maps, [("Mul", 2), ("Add", 3)], &by_channel)?
        }
        "leaky_relu" => {
            call.apply("LeakyRelu", 1, vec![Attribute::float("alpha", call.number(1)?)])?
        }
        "elu" => call.apply("Elu", 1, vec![Attribute::float("alpha", call.number(1)?)])?,
        "silu" => {
            let factors = [call.tensor(0)?, call.apply("Sigmoid", 1, vec![])?];
            call.builder.apply("Mul", factors, [])
        }
        "gelu" => {
            ensure!(call.integers(1)? == b"none".map(i64::from), "it is the tanh approximation");
            let input = call.tensor(0)?;
            let mut with = |operator, value: String, number: f32| -> Result<String> {
                let constant = call.builder.constant(&Tensor::from(number))?;
                Ok(call.builder.apply(operator, [value, constant], []))
            };
            let (half, scaled) =
                (with("Mul", input.clone(), 0.5)?, with("Div", input, std::f32::consts::SQRT_2)?);
            let erf = call.builder.apply("Erf", [scaled], []);
            let rest = call.builder.apply("Mul", [half.clone(), erf], []);
            call.builder.apply("Add", [half, rest], [])
        }
        _ => return Ok(None),
    }))
}

/// Applies each operator with the constant at its place, if there is one, in `shape`.
fn scale_and_shift<const N: usize>(
    call: &mut Call,
    mut value: String,
    steps: [(&str, usize); N],
    shape: &[i64],
) -> Result<String> {
    for (operator, place) in steps {
        if let Some(constant) = &call.inputs[place].example {
            let constant = call.builder.constant(&constant.reshape(shape))?;
            value = call.builder.apply(operator, [value, constant], []);
        }
    }
    Ok(value)
}

fn pool(call: &mut Call, operator: &str, extra: [Attribute; 2]) -> Result<String> {
    let (kernel, strides) = (pair(call, 1)?, pair(call, 2)?);
    let window = [
        Attribute::ints("strides", if strides.is_empty() { kernel.clone() } else { strides }),
        Attribute::ints("kernel_shape", kernel),
        Attribute::ints("pads", pair(call, 3)?.repeat(2)),
    ];
    call.apply(operator, 1, window.into_iter().chain(extra).collect())
}

/// One number stands for both axes.
fn pair(call: &Call, place: usize) -> Result<Vec<i64>> {
    Ok(call.integers(place)?.into_iter().cycle().take(2).collect())
}
