//! From a TorchScript graph to an ONNX one.

mod builder;
mod call;
mod layers;
mod operators;
mod proto;

use anyhow::{Context, Result, ensure};
use prost::Message;
use troupe_policy::host::kind_of;

use self::builder::Builder;
use crate::manifest::{Manifest, Port};
use crate::script::Node;

/// Both are those of ONNX 1.13, from 2022, so that a robot's older runtime will do.
const IR_VERSION: i64 = 8;
const OPSET: i64 = 18;
/// Protocol buffers' own limit.
const MAX_BYTES: usize = i32::MAX as usize;

/// `nodes` and `larger` are one graph, run on batches of two sizes.
pub fn translate(
    nodes: &[Node],
    larger: &[Node],
    interface: &Manifest,
    manifest: &str,
) -> Result<Vec<u8>> {
    let [inputs, body @ .., outputs] = nodes else { unreachable!("a trace has both ends") };
    ensure!(nodes.len() == larger.len(), "the network does other things for other sizes of batch");
    let mut builder = Builder::default();
    for (operand, port) in inputs.outputs.iter().zip(&interface.inputs) {
        builder.bind(operand, port.name.clone());
    }
    for (node, twin) in body.iter().zip(&larger[1..]) {
        // What does not follow from the inputs is a constant, and its example is its value.
        if node.inputs.iter().any(|input| builder.varies(input)) {
            operators::add(&mut builder, node, twin)
                .with_context(|| format!("cannot translate {} to ONNX", node.kind))?;
        }
    }
    for (operand, port) in outputs.inputs.iter().zip(&interface.outputs) {
        let result = builder.tensor(operand, kind_of(port.dtype))?;
        builder.name_result(result, &port.name);
    }

    let describe = |ports: &[Port]| {
        let info =
            |port: &Port| proto::ValueInfo::batch(&port.name, kind_of(port.dtype), &port.shape);
        ports.iter().map(info).collect::<Result<_>>()
    };
    let model = proto::Model {
        ir_version: IR_VERSION,
        producer_name: "troupe".into(),
        opset_import: proto::OperatorSet { version: OPSET },
        metadata_props: [("manifest.json".into(), manifest.into())].into(),
        graph: proto::Graph {
            name: "policy".into(),
            inputs: describe(&interface.inputs)?,
            outputs: describe(&interface.outputs)?,
            ..builder.graph
        },
    };
    ensure!(model.encoded_len() <= MAX_BYTES, "an ONNX file cannot hold weights of over 2 GiB");
    Ok(model.encode_to_vec())
}
