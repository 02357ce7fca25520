//! The fields of `onnx.proto` that a feed-forward graph needs.

use anyhow::{Result, bail};
use prost::Message;
use tch::Kind;

#[derive(Message)]
pub struct Model {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(string, tag = "2")]
    pub producer_name: String,
    #[prost(message, required, tag = "7")]
    pub graph: Graph,
    #[prost(message, required, tag = "8")]
    pub opset_import: OperatorSet,
    #[prost(btree_map = "string, string", tag = "14")]
    pub metadata_props: std::collections::BTreeMap<String, String>,
}

#[derive(Message)]
pub struct OperatorSet {
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<ValueInfo>,
}

#[derive(Message)]
pub struct Node {
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    #[prost(string, tag = "2")]
    pub output: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(float, optional, tag = "2")]
    real: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    value: Option<i64>,
    #[prost(int64, repeated, tag = "8")]
    ints: Vec<i64>,
    #[prost(int32, tag = "20")]
    kind: i32,
}

impl Attribute {
    pub fn int(name: &str, value: i64) -> Self {
        Self { name: name.into(), value: Some(value), kind: 2, ..Default::default() }
    }

    pub fn float(name: &str, value: f64) -> Self {
        Self { name: name.into(), real: Some(value as f32), kind: 1, ..Default::default() }
    }

    pub fn ints(name: &str, ints: Vec<i64>) -> Self {
        Self { name: name.into(), ints, kind: 7, ..Default::default() }
    }
}

#[derive(Message)]
pub struct Tensor {
    #[prost(int64, repeated, tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "vec", required, tag = "9")]
    pub raw_data: Vec<u8>,
}

#[derive(Message)]
pub struct ValueInfo {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    kind: Type,
}

#[derive(Message)]
struct Type {
    #[prost(message, required, tag = "1")]
    tensor: TensorType,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = "1")]
    elem_type: i32,
    #[prost(message, required, tag = "2")]
    shape: Shape,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "1")]
    dims: Vec<Dimension>,
}

#[derive(Message)]
struct Dimension {
    #[prost(uint64, optional, tag = "1")]
    size: Option<u64>,
    #[prost(string, optional, tag = "2")]
    name: Option<String>,
}

impl ValueInfo {
    /// Any number of rows, each of `shape`.
    pub fn batch(name: &str, kind: Kind, shape: &[usize]) -> Result<Self> {
        let fixed = shape.iter().map(|&size| Dimension { size: Some(size as u64), name: None });
        let dims = [Dimension { size: None, name: Some("N".into()) }].into_iter().chain(fixed);
        let tensor =
            TensorType { elem_type: data_type(kind)?, shape: Shape { dims: dims.collect() } };
        Ok(Self { name: name.into(), kind: Type { tensor } })
    }
}

pub fn data_type(kind: Kind) -> Result<i32> {
    Ok(match kind {
        Kind::Float => 1,
        Kind::Uint8 => 2,
        Kind::Int8 => 3,
        Kind::Int16 => 5,
        Kind::Int => 6,
        Kind::Int64 => 7,
        Kind::Bool => 9,
        Kind::Double => 11,
        other => bail!("the network computes in {other:?}"),
    })
}
