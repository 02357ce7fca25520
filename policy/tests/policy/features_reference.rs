//! The feature functions against DI-engine's recorded results.

use std::error::Error;

use serde_json::{Value, json};
use tch::{Kind, Tensor};
use troupe_policy::features::{Affine, Function, affine_transform, divide, encode};
use troupe_policy::host;

use crate::harness::DEVICE;

/// The one recorded quirk that is right.
const KEPT_QUIRK: &str = "one position is repeated 32 times";

fn tensor(value: &Value) -> Tensor {
    let data = value["data"].as_array().unwrap().iter();
    let float = |x: &Value| x.as_f64().unwrap_or_else(|| x.as_str().unwrap().parse().unwrap());
    let flat = match value["dtype"].as_str().unwrap() {
        "int64" => Tensor::from_slice(&Vec::from_iter(data.map(|x| x.as_i64().unwrap()))),
        "float64" => Tensor::from_slice(&Vec::from_iter(data.map(float))),
        _ => Tensor::from_slice(&Vec::from_iter(data.map(float))).to_kind(Kind::Float),
    };
    flat.reshape(serde_json::from_value::<Vec<i64>>(value["shape"].clone()).unwrap())
}

/// `None` for the mixtures of arguments that [`Affine`] cannot express.
fn affines(args: &Value) -> Option<Result<Vec<Affine>, String>> {
    let list = |bound: &Value| -> Vec<f64> {
        bound.as_f64().map_or_else(|| serde_json::from_value(bound.clone()).unwrap(), |x| vec![x])
    };
    match (args["alpha"].as_f64(), args.get("min_val"), args.get("max_val")) {
        (Some(alpha), None, None) => {
            Some(Ok(vec![Affine::new(alpha, args["beta"].as_f64().unwrap_or(0.0))]))
        }
        (None, Some(low), Some(high)) => Some(
            list(low).into_iter().zip(list(high)).map(|(a, b)| Affine::between(a, b)).collect(),
        ),
        _ => None,
    }
}

fn apply(group: &str, input: &Tensor, args: &Value) -> Result<Tensor, Box<dyn Error>> {
    let reorder = |function: &str| {
        json!({ "function": function, "n": args["num"], "map": args["dictionary"],
            "table": args["array"], "transform": args["transform"] })
    };
    let function = match group {
        "div_func" => {
            let axis = args.get("unsqueeze_dim").map_or(Some(1), Value::as_i64);
            return Ok(divide(input, args["other"].as_f64().unwrap(), axis)?);
        }
        "affine_transform" => {
            let mut affines = affines(args).ok_or("it cannot be expressed")??;
            if args["action_clip"] == false {
                affines = affines.into_iter().map(Affine::unclipped).collect();
            }
            return Ok(affine_transform(input, &affines)?);
        }
        "sqrt_one_hot" => json!({ "function": group, "max": args["max_val"] }),
        "div_one_hot" => {
            json!({ "function": group, "max": args["max_val"], "ratio": args["ratio"] })
        }
        "clip_one_hot" => json!({ "function": group, "n": args["num"] }),
        "reorder_one_hot" | "reorder_one_hot_array" => reorder("reorder_one_hot"),
        "reorder_boolean_vector" => reorder(group),
        "batch_binary_encode" => json!({ "function": "binary", "bits": args["bit_num"] }),
        "position_vector" => json!({ "function": "position" }),
        other => panic!("unknown group {other}"),
    };
    Ok(encode(&serde_json::from_value(function)?, input)?)
}

#[test]
fn the_feature_functions_match_the_reference_and_refuse_its_quirks() {
    let device = *DEVICE;
    let path = std::env::var("TROUPE_REFERENCE_DIR").unwrap() + "/features.json";
    let file: Value = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    let groups = file.as_object().unwrap().iter();
    let mut matched = 0;
    for (group, cases) in groups.filter_map(|(group, cases)| Some((group, cases.as_array()?))) {
        for case in cases {
            let name = format!("{group} {}", case["name"].as_str().unwrap());
            let result = apply(group, &tensor(&case["input"]).to(device), &case["args"]);
            if case.get("error").is_some() || case.get("quirk").is_some_and(|q| q != KEPT_QUIRK) {
                assert!(result.is_err(), "{name} is not refused");
                continue;
            }
            let (absolute, relative) = match group.as_str() {
                "div_func" | "affine_transform" => (1e-6, 1e-6),
                "position_vector" if name.contains("random_large") => (1e-3, 0.0),
                "position_vector" => (1e-5, 0.0),
                _ => (0.0, 0.0),
            };
            let actual = result.unwrap_or_else(|error| panic!("{name}: {error}"));
            let expected = tensor(&case["output"]).to(device);
            assert_eq!(
                (actual.size(), actual.kind()),
                (expected.size(), expected.kind()),
                "{name}"
            );
            assert!(actual.allclose(&expected, relative, absolute, false), "{name}");
            matched += 1;
        }
    }
    assert!(matched > 0);
}

#[test]
fn a_root_just_below_a_whole_number_stays_in_its_width() {
    let max = 4097 * 4097 - 1;
    let values = Tensor::from_slice(&[max as i64]).to(*DEVICE);
    let row = encode(&Function::SqrtOneHot { max: max.into() }, &values).unwrap();
    assert_eq!(host::to_vec::<f32>(&row), [vec![0.0; 4096], vec![1.0]].concat());
}
