use troupe_common::rollout::{Score, Weights};
use troupe_learner::fleet::{Lease, TICK};

use crate::simulation::Simulation;

fn asked(actors: usize) -> (Simulation, Vec<Lease>) {
    let mut simulation = Simulation::new(0, "");
    let leases = (0..actors).map(|_| simulation.join(4)).collect();
    simulation
        .fleet
        .request_evaluation(Weights { version: Default::default(), data: "fixed".into() });
    simulation.wait(TICK);
    (simulation, leases)
}

#[test]
fn an_evaluation_passes_to_another_actor_with_the_same_weights() {
    let (mut simulation, leases) = asked(3);
    assert!(simulation.fleet.evaluation_weights(leases[1]).is_err());
    assert!(simulation.fleet.handle_evaluated(leases[1], Ok(Score::default())).is_err());
    simulation.leave(leases[0]);
    simulation.wait(TICK);
    simulation.fleet.handle_evaluated(leases[1], Err("no data".into())).unwrap();
    simulation.wait(TICK);
    assert_eq!(simulation.fleet.evaluation_weights(leases[2]).unwrap().data, "fixed");
    simulation.fleet.handle_evaluated(leases[2], Ok(Score::default())).unwrap();
    simulation.wait(TICK);
    assert_eq!((simulation.examiners, simulation.scores), (leases, vec![Ok(Score::default())]));
}

#[test]
fn one_that_keeps_failing_is_given_up_with_its_cause() {
    for (actors, attempts) in [(1, 1), (5, 3)] {
        let (mut simulation, leases) = asked(actors);
        for &lease in &leases[..attempts] {
            simulation.fleet.handle_evaluated(lease, Err("no data".into())).unwrap();
            simulation.wait(TICK);
        }
        assert!(matches!(&simulation.scores[..], [Err(cause)] if cause.ends_with("no data")));
    }
}

#[test]
fn one_whose_only_actor_is_killed_waits_for_the_next() {
    let (mut simulation, leases) = asked(1);
    simulation.leave(leases[0]);
    simulation.wait(TICK);
    let next = simulation.join(4);
    assert_eq!((simulation.examiners, simulation.scores), (vec![leases[0], next], vec![]));
}
