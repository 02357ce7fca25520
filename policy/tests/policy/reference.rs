//! Both recurrent paths against habitat-baselines' recorded outputs, states and gradients.

use safetensors::{Dtype, SafeTensors};
use tch::{Kind, Tensor};
use troupe_policy::host;
use troupe_policy::recurrent::{Cell, Shape};

use crate::harness::{Core, Named, assert_results_match, paths};

fn check(cell: Cell, file: &str) {
    let paths = paths();
    let folder = std::env::var("TROUPE_REFERENCE_DIR").unwrap();
    let bytes = std::fs::read(format!("{folder}/{file}"))
        .unwrap_or_else(|e| panic!("{folder}/{file}: {e}"));
    let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
    let tensors: Named = (SafeTensors::deserialize(&bytes).unwrap().iter())
        .map(|(name, view)| {
            let kind = match view.dtype() {
                Dtype::BOOL => Kind::Bool,
                Dtype::F32 => Kind::Float,
                other => panic!("{name} is {other:?}"),
            };
            (name.to_owned(), Tensor::from_data_size(view.data(), &host::sizes(view.shape()), kind))
        })
        .collect();
    let shape = Shape {
        cell,
        inputs: tensors["rnn.weight_ih_l0"].size()[1] as usize,
        hidden: tensors["rnn.weight_hh_l0"].size()[1] as usize,
        layers: tensors.keys().filter(|name| name.starts_with("rnn.weight_hh_l")).count(),
    };

    for path in paths {
        // One core for all cases, so that its buffers are reused at changing sizes.
        let mut core = Core::new(shape, path, &tensors);
        for name in header.metadata().as_ref().unwrap()["cases"].split(',') {
            let prefix = format!("{}.", name.trim());
            let case: Named = (tensors.iter())
                .filter_map(|(key, tensor)| {
                    Some((key.strip_prefix(&prefix)?.to_owned(), tensor.shallow_clone()))
                })
                .collect();
            let results = core.run(&case);
            let gradients =
                |named: &Named| named.keys().filter(|key| key.starts_with("grad.")).count();
            assert_eq!(gradients(&results), gradients(&case));
            assert_results_match(&results, &case, &format!("{path:?} {name}"));
        }
    }
}

#[test]
fn gru_matches_the_reference() {
    check(Cell::Gru, "rnn_gru.safetensors");
}

#[test]
fn lstm_matches_the_reference() {
    check(Cell::Lstm, "rnn_lstm.safetensors");
}
