use std::collections::BTreeMap;
use std::sync::LazyLock;

use tch::{Device, Kind, Tensor};
use troupe_policy::parameters::{Layout, Parameters};
use troupe_policy::recurrent::{Path, Recurrent, Shape};
use troupe_policy::{host, runtime};

/// Every test must read this before it touches libtorch.
pub static DEVICE: LazyLock<Device> = LazyLock::new(|| {
    let choice = std::env::var("TROUPE_TEST_DEVICE").unwrap_or("cpu".into());
    runtime::select_device(choice.parse().unwrap()).unwrap()
});

pub fn paths() -> [(Path, Device); 2] {
    [(Path::Packed, *DEVICE), (Path::Fused, Device::Cpu)]
}

/// Tensors under the names that the reference files give them.
pub type Named = BTreeMap<String, Tensor>;

pub struct Core {
    pub recurrent: Recurrent,
    pub parameters: Parameters,
    pub gradients: Tensor,
}

impl Core {
    pub fn new(shape: Shape, (path, device): (Path, Device), weights: &Named) -> Self {
        let mut layout = Layout::default();
        let recurrent = Recurrent::new(&mut layout, shape, path);
        let parameters = layout.allocate(device);
        for entry in parameters.entries() {
            entry.view(&parameters.flat()).copy_(&weights[&entry.name]);
        }
        let gradients = parameters.track_gradients();
        Self { recurrent, parameters, gradients }
    }

    /// Outputs, loss and gradients of one case.
    pub fn run(&mut self, case: &Named) -> Named {
        let device = self.gradients.device();
        let tracked = |name: &str| case[name].to(device).detach().set_requires_grad(true);
        let (input, state) = (tracked("input"), tracked("state_in"));
        let mask = host::to_vec(&case["mask"]);
        let _ = self.gradients.zero_();
        let pass = self.recurrent.forward(&self.parameters, &input.flatten(0, 1), &state, &mask);
        let output = pass.output.view_as(&case["loss_coef_output"]);
        let mut results = outputs_and_loss(case, output, pass.state.shallow_clone());
        pass.backward(&results["loss"]);
        results.insert("grad.input".into(), input.grad());
        results.insert("grad.state_in".into(), state.grad());
        for entry in self.parameters.entries() {
            results.insert(format!("grad.{}", entry.name), entry.view(&self.gradients).copy());
        }
        results
    }
}

pub fn outputs_and_loss(case: &Named, output: Tensor, state: Tensor) -> Named {
    let weighted =
        |values: &Tensor, name: &str| (values * case[name].to(values.device())).sum(Kind::Double);
    let loss = weighted(&output, "loss_coef_output") + weighted(&state, "loss_coef_state");
    [("output", output), ("state_out", state), ("loss", loss.view([1]))]
        .map(|(name, tensor)| (name.to_owned(), tensor))
        .into()
}

/// Uses the tolerances of reference/README.md.
pub fn assert_results_match(results: &Named, expected: &Named, context: &str) {
    for (name, actual) in results {
        let (absolute, relative) = match name.as_str() {
            "output" | "state_out" => (1e-5, 0.0),
            _ => (1e-4, 1e-4),
        };
        assert_close(actual, &expected[name], absolute, relative, &format!("{context}: {name}"));
    }
}

pub fn assert_close(actual: &Tensor, expected: &Tensor, absolute: f64, relative: f64, what: &str) {
    assert_eq!(actual.size(), expected.size(), "{what}");
    for (actual, expected) in
        host::to_vec::<f64>(actual).into_iter().zip(host::to_vec::<f64>(expected))
    {
        let tolerance = absolute + relative * expected.abs();
        assert!((actual - expected).abs() <= tolerance, "{what}: {actual} is not {expected}");
    }
}
