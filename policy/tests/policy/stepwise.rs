//! Both recurrent paths against a plain loop over libtorch's own cells, in float64.

use rand::{RngExt, SeedableRng};
use tch::{Device, Kind, Tensor};
use troupe_policy::parameters::Layout;
use troupe_policy::recurrent::{Cell, Path, Recurrent, Shape};
use troupe_policy::{Rng, host};

use crate::harness::{Core, Named, assert_close, assert_results_match, outputs_and_loss, paths};

const CELLS: [Cell; 2] = [Cell::Gru, Cell::Lstm];

fn uniform(shape: &[usize], bound: f32, rng: &mut Rng) -> Tensor {
    let values: Vec<f32> =
        (0..shape.iter().product()).map(|_| rng.random_range(-bound..bound)).collect();
    Tensor::from_slice(&values).view(&host::sizes(shape)[..])
}

fn random_weights(shape: Shape, rng: &mut Rng) -> Named {
    let mut layout = Layout::default();
    Recurrent::new(&mut layout, shape, Path::Packed);
    let bound = (shape.hidden as f32).powf(-0.5);
    (layout.allocate(Device::Cpu).entries().iter())
        .map(|entry| {
            let count = entry.shape.iter().product::<i64>() as usize;
            (entry.name.clone(), uniform(&[count], bound, rng).view(&entry.shape[..]))
        })
        .collect()
}

fn random_case(shape: Shape, steps: usize, envs: usize, reset_rate: f64, rng: &mut Rng) -> Named {
    let mask: Vec<bool> = (0..steps * envs).map(|_| !rng.random_bool(reset_rate)).collect();
    let state = [envs, shape.state_rows(), shape.hidden];
    [
        ("mask", Tensor::from_slice(&mask).view([steps as i64, envs as i64])),
        ("input", uniform(&[steps, envs, shape.inputs], 1.0, rng)),
        ("state_in", uniform(&state, 1.0, rng)),
        ("loss_coef_output", uniform(&[steps, envs, shape.hidden], 1.0, rng)),
        ("loss_coef_state", uniform(&state, 1.0, rng)),
    ]
    .map(|(name, tensor)| (name.to_owned(), tensor))
    .into()
}

fn step_by_step(shape: Shape, weights: &Named, case: &Named) -> Named {
    let sources: Named = (weights.iter())
        .chain(case.iter().filter(|(name, _)| ["input", "state_in"].contains(&name.as_str())))
        .map(|(name, tensor)| (name.clone(), tensor.to_kind(Kind::Double).set_requires_grad(true)))
        .collect();
    let mut state = sources["state_in"].unbind(1);
    let mut outputs = Vec::new();
    for (mut x, keep) in sources["input"].unbind(0).into_iter().zip(case["mask"].unbind(0)) {
        for row in &mut state {
            *row = row.where_self(&keep.unsqueeze(1), &row.zeros_like());
        }
        for h in 0..shape.layers {
            let [w_ih, w_hh, b_ih, b_hh] = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]
                .map(|name| &sources[&format!("rnn.{name}_l{h}")]);
            let c = shape.layers + h;
            match shape.cell {
                Cell::Gru => state[h] = x.gru_cell(&state[h], w_ih, w_hh, Some(b_ih), Some(b_hh)),
                Cell::Lstm => {
                    (state[h], state[c]) =
                        x.lstm_cell(&[&state[h], &state[c]], w_ih, w_hh, Some(b_ih), Some(b_hh));
                }
            }
            x = state[h].shallow_clone();
        }
        outputs.push(x);
    }
    let mut results = outputs_and_loss(case, Tensor::stack(&outputs, 0), Tensor::stack(&state, 1));
    results["loss"].backward();
    results.extend(sources.iter().map(|(name, source)| (format!("grad.{name}"), source.grad())));
    results
}

/// Each case is (T, N, reset rate).
fn check(inputs: usize, hidden: usize, layers: usize, cases: &[(usize, usize, f64)]) {
    let paths = paths();
    let mut rng = Rng::seed_from_u64(1);
    for cell in CELLS {
        let shape = Shape { cell, inputs, hidden, layers };
        let weights = random_weights(shape, &mut rng);
        let mut cores = paths.map(|path| Core::new(shape, path, &weights));
        for &(steps, envs, reset_rate) in cases {
            let case = random_case(shape, steps, envs, reset_rate, &mut rng);
            let expected = step_by_step(shape, &weights, &case);
            for (core, path) in cores.iter_mut().zip(paths) {
                let context = format!("{path:?} {shape:?} T={steps} N={envs}");
                let results = core.run(&case);
                assert_results_match(&results, &expected, &context);
                for name in ["output", "state_out"] {
                    let distance = (results[name].to(Device::Cpu) - &expected[name]).norm();
                    assert!(distance.double_value(&[]) < 1e-3, "{context}: {name}");
                }
            }
        }
    }
}

#[test]
fn both_paths_match_over_habitats_grid() {
    let grid =
        [1, 2, 3, 4, 8, 13, 16, 31, 32, 64].map(|t| [1, 2, 3, 4, 5, 8].map(|n| (t, n, 1.0 / 25.0)));
    check(32, 32, 2, grid.as_flattened());
}

#[test]
fn both_paths_match_at_awkward_sizes_and_reset_rates() {
    let cases = [(1, 1, 1.0), (5, 3, 1.0), (7, 2, 0.0), (9, 17, 0.3), (2, 1, 0.5)];
    check(1, 1, 1, &cases);
    check(7, 19, 3, &cases);
    check(300, 70, 1, &cases);
}

#[test]
fn the_fused_path_matches_when_envs_are_split_between_threads() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    pool.install(|| check(12, 40, 2, &[(6, 29, 0.2), (6, 16, 0.2), (3, 5, 0.2), (1, 40, 0.2)]));
}

#[test]
fn the_fused_path_matches_when_one_thread_takes_several_slabs() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    pool.install(|| check(3, 64, 1, &[(12, 1001, 0.2)]));
}

#[test]
fn a_reset_clears_nan_from_the_state() {
    let paths = paths();
    let mut rng = Rng::seed_from_u64(2);
    for cell in CELLS {
        let shape = Shape { cell, inputs: 4, hidden: 8, layers: 2 };
        let weights = random_weights(shape, &mut rng);
        let case = random_case(shape, 3, 2, 0.0, &mut rng);
        let _ = case["mask"].get(0).get(1).fill_(0);
        let expected = step_by_step(shape, &weights, &case);
        let _ = case["state_in"].get(1).fill_(f64::NAN);
        for path in paths {
            assert_results_match(
                &Core::new(shape, path, &weights).run(&case),
                &expected,
                &format!("{path:?}"),
            );
        }
    }
}

/// Fails if the fused path's repacked weights, or cuDNN's, come adrift from the flat buffer.
#[test]
fn writing_to_the_flat_buffer_changes_the_output() {
    let paths = paths();
    let mut rng = Rng::seed_from_u64(3);
    for (cell, path) in CELLS.into_iter().flat_map(|cell| paths.map(|path| (cell, path))) {
        let shape = Shape { cell, inputs: 4, hidden: 8, layers: 2 };
        let weights = random_weights(shape, &mut rng);
        let case = random_case(shape, 4, 3, 0.2, &mut rng);
        let mut core = Core::new(shape, path, &weights);
        core.run(&case);
        let _ = core.parameters.trained().g_mul_scalar_(2.0);
        let doubled: Named =
            weights.iter().map(|(name, weight)| (name.clone(), weight * 2.0)).collect();
        assert_results_match(
            &core.run(&case),
            &step_by_step(shape, &doubled, &case),
            &format!("{path:?}"),
        );
    }
}

#[test]
fn whole_matrices_start_orthogonal_and_biases_at_zero() {
    let (path, device) = paths()[0];
    let mut layout = Layout::default();
    Recurrent::new(&mut layout, Shape { cell: Cell::Lstm, inputs: 50, hidden: 6, layers: 2 }, path);
    let parameters = layout.allocate(device);
    parameters.initialize(&mut Rng::seed_from_u64(4));
    for entry in parameters.entries() {
        let values = entry.view(&parameters.flat()).to(Device::Cpu);
        let (actual, expected) = match entry.shape[..] {
            [rows, columns] => {
                let wide = if rows < columns { values } else { values.tr() };
                (wide.matmul(&wide.tr()), Tensor::eye(rows.min(columns), tch::kind::FLOAT_CPU))
            }
            _ => (values.shallow_clone(), values.zeros_like()),
        };
        assert_close(&actual, &expected, 1e-5, 0.0, &entry.name);
    }
}
