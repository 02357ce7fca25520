//! Training long after a task is solved.

use rand::{RngExt, SeedableRng};
use tch::{Device, Tensor};
use troupe_common::config::Config;
use troupe_common::rollout::{Outcome, Rollout};
use troupe_common::space::{DType, Leaf};
use troupe_common::spaces::{SpaceTrees, Spaces};
use troupe_common::tree::Tree;
use troupe_learner::training::Trainer;
use troupe_policy::{Policy, Rng, categorical, host};

const ROWS: usize = 512;
const WIDTH: usize = 12;

/// One-step episodes, in which the lit half of the observation shows which action pays.
fn play(policy: &mut Policy, rng: &mut Rng) -> Rollout {
    let halves: Vec<i64> = (0..ROWS).map(|_| rng.random_range(0..2)).collect();
    let lit =
        |&half: &i64| (0..WIDTH).map(move |place| f32::from((2 * place / WIDTH) as i64 == half));
    let observations =
        vec![bytemuck::pod_collect_to_vec(&Vec::from_iter(halves.iter().flat_map(lit))).into()];
    let state = Tensor::zeros(policy.state_shape(ROWS), tch::kind::FLOAT_CPU);
    let step = policy.step_on_bytes(&observations, &state, &[false; ROWS]);
    let logits = host::to_vec::<f32>(&step.distribution);
    let (actions, log_probs): (Vec<_>, _) =
        logits.chunks(2).map(|row| categorical::sample(row, rng)).unzip();
    Rollout {
        envs: ROWS,
        state: host::to_vec(&state),
        first_mask: vec![false; ROWS],
        rewards: actions
            .iter()
            .zip(halves)
            .map(|(&action, half)| f32::from(action == half))
            .collect(),
        values: host::to_vec(&step.values),
        next_values: vec![0.0; ROWS],
        outcomes: vec![Outcome::Terminated; ROWS],
        observations,
        actions: actions.into_iter().map(|action| action as f32).collect(),
        log_probs,
        ..Default::default()
    }
}

#[test]
fn a_solved_task_stays_solved() {
    let config = Config::parse("seed = 3\nenv.id = 'Unused-v0'", &[]).unwrap();
    let observation =
        Tree::Leaf(Leaf::Box { dtype: DType::Float32, shape: vec![WIDTH], low: None, high: None });
    let action = Tree::Leaf(Leaf::Discrete { n: 2, start: 0 });
    let spaces = Spaces::try_from(SpaceTrees { has_mask: false, observation, action }).unwrap();
    let mut trainer = Trainer::new(&config, &spaces, Device::Cpu).unwrap();
    let (mut actor, mut rng) =
        (Policy::new(&config.network, &spaces, Device::Cpu).unwrap(), Rng::seed_from_u64(0));
    // The actor is one update behind, as it is by default. Plain Adam fails about halfway.
    for update in 0..1000 {
        let batch = play(&mut actor, &mut rng);
        let score = batch.rewards.iter().sum::<f32>() / ROWS as f32;
        assert!(update < 20 || score > 0.95, "{score} at update {update}");
        actor.parameters().flat().copy_(&trainer.policy().parameters().flat());
        trainer.update(&batch, 0.0, &|| false);
    }
}
