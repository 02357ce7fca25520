use std::collections::HashSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use rand::{RngExt, SeedableRng};
use troupe_learner::fleet::{
    FIRST_BAN, Hello, Lease, MAX_SETTLING_TIME, Refusal, SETTLING_TIME, TICK,
};
use troupe_policy::Rng;

use crate::simulation::{RUN, Simulation, ready};

const LEASE: Duration = Duration::from_secs(20);

/// With one actor of each size, all at work.
fn fleet<const N: usize>(
    scenes: u32,
    sizes: [usize; N],
    settings: &str,
) -> (Simulation, [Lease; N]) {
    let mut simulation = Simulation::new(scenes, settings);
    let leases = sizes.map(|envs| simulation.join(envs));
    simulation.wait(SETTLING_TIME);
    (simulation, leases)
}

#[derive(Clone, Debug)]
enum Event {
    Join(usize),
    Leave(Index),
    Rejoin(Index),
    Freeze(Index),
    Fail(Index),
    Build(Index),
    Deliver(Index),
    Wait(u64),
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        3 => (1..9usize).prop_map(Event::Join),
        1 => any::<Index>().prop_map(Event::Leave),
        1 => any::<Index>().prop_map(Event::Rejoin),
        1 => any::<Index>().prop_map(Event::Freeze),
        4 => any::<Index>().prop_map(Event::Fail),
        5 => any::<Index>().prop_map(Event::Build),
        4 => any::<Index>().prop_map(Event::Deliver),
        4 => (0..3000u64).prop_map(Event::Wait),
    ];
    prop::collection::vec(event, 1..60)
}

fn apply(simulation: &mut Simulation, event: Event) {
    let awake = simulation.actors.iter().filter(|(_, a)| a.assignment.is_some() && !a.is_frozen);
    let awake: Vec<_> = awake.map(|(&lease, _)| lease).collect();
    match event {
        Event::Join(envs) => drop(simulation.join(envs)),
        Event::Wait(millis) => simulation.wait(Duration::from_millis(millis)),
        _ if awake.is_empty() => {}
        Event::Leave(who) => drop(simulation.leave(*who.get(&awake))),
        Event::Rejoin(who) => {
            let actor = simulation.leave(*who.get(&awake));
            let held = actor.assignment.map(|assignment| (RUN.to_owned(), assignment));
            simulation
                .try_join(Hello { envs: Some(actor.envs), held, ..Default::default() })
                .unwrap();
        }
        Event::Freeze(who) => simulation.actors.get_mut(who.get(&awake)).unwrap().is_frozen = true,
        Event::Build(who) => simulation.finish_build(*who.get(&awake)),
        Event::Fail(who) => {
            let lease = *who.get(&awake);
            let scene = Vec::from_iter(simulation.scenes_of(lease).pop_first());
            let is_answered =
                |simulation: &Simulation| !simulation.actors[&lease].unbuilt.is_empty();
            assert!(simulation.fail(lease, &scene).is_err() || is_answered(simulation));
        }
        Event::Deliver(who) => simulation.deliver(*who.get(&awake), 10, -1),
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn whatever_happens_every_scene_gets_a_live_owner_and_no_seed_or_number_is_shared(
        scenes in 0..40u32,
        events in events(),
    ) {
        let mut simulation = Simulation::new(scenes, "ppo.batch = 8");
        simulation.builds_at_once = false;
        for event in events {
            apply(&mut simulation, event);
            let mut numbers = HashSet::new();
            for actor in simulation.actors.values() {
                for first in actor.assignment.iter().map(|assignment| assignment.first_index) {
                    prop_assert!((first..).take(actor.envs).all(|index| numbers.insert(index)));
                }
            }
        }
        simulation.builds_at_once = true;
        for (lease, open) in Vec::from_iter(simulation.actors.iter().map(|(&l, a)| (l, a.unbuilt.len()))) {
            (0..open).for_each(|_| simulation.finish_build(lease));
        }
        simulation.wait(LEASE);
        let mut covered = simulation.owned_scenes();
        covered.extend(simulation.fleet.scenes_aside().map(|scene| scene.id));
        prop_assert!(simulation.actors.values().all(|a| !a.is_frozen && a.assignment.is_some()));
        prop_assert!(simulation.actors.is_empty() || covered.len() == scenes as usize);
        let has_credit = simulation.actors.values().any(|actor| !actor.credits.is_empty());
        prop_assert!(simulation.actors.is_empty() || has_credit);
        let mut seeds = HashSet::new();
        for (assignment, envs) in &simulation.history {
            prop_assert!((assignment.first_seed..).take(*envs).all(|s| s < 1 << 31 && seeds.insert(s)));
        }
    }
}

#[test]
fn twenty_hosts_that_come_together_cause_one_reshuffle() {
    let (mut simulation, _) = fleet(100, [4], "");
    for _ in 0..20 {
        simulation.join(4);
        simulation.wait(Duration::from_millis(300));
    }
    simulation.wait(LEASE);
    assert_eq!(simulation.history.len(), 1 + 21);
}

#[test]
fn a_host_that_is_still_importing_is_waited_for_but_not_for_ever() {
    let mut simulation = Simulation::new(4, "limits.lease_seconds = 100");
    simulation.fleet.handle_hello(Hello::default()).unwrap();
    simulation.join(2);
    simulation.wait(MAX_SETTLING_TIME - TICK);
    assert!(simulation.history.is_empty());
    simulation.wait(TICK);
    assert_eq!(simulation.owned_scenes().len(), 4);
}

#[test]
fn a_silent_actors_scenes_move_within_the_lease_and_it_is_then_refused() {
    for seconds in [1, 20] {
        let (mut simulation, [stays, freezes]) =
            fleet(8, [2, 2], &format!("limits.lease_seconds = {seconds}"));
        simulation.actors.get_mut(&freezes).unwrap().is_frozen = true;
        simulation.wait(Duration::from_secs(seconds) / 2);
        assert_eq!(simulation.scenes_of(stays).len(), 4);
        simulation.wait(Duration::from_secs(seconds) / 2);
        assert_eq!(simulation.scenes_of(stays).len(), 8);
        let late = simulation.fleet.handle_rollout(
            freezes,
            0,
            Default::default(),
            Default::default(),
            simulation.now,
        );
        assert!(matches!(late, Err(Refusal::NoLease)));
    }
}

#[test]
fn time_that_the_learner_stood_still_counts_against_nobody() {
    let (mut simulation, _) = fleet(0, [2], "");
    assert!(simulation.fleet.handle_tick(simulation.now + 100 * LEASE).is_empty());
}

#[test]
fn a_fleet_that_comes_back_to_a_restarted_learner_moves_nothing() {
    let (before, _) = fleet(11, [2, 3, 2], "");
    let mut after = Simulation::new(11, "");
    let rejoin = |(assignment, envs): &(_, usize)| {
        let held = Some((RUN.to_owned(), Clone::clone(assignment)));
        after.try_join(Hello { envs: Some(*envs), held, ..Default::default() }).unwrap()
    };
    let leases: Vec<_> = before.history.iter().rev().map(rejoin).collect();
    after.wait(SETTLING_TIME);
    for ((old, _), lease) in before.history.iter().rev().zip(leases) {
        let new = after.actors[&lease].assignment.as_ref().unwrap();
        assert_eq!((&new.scenes, new.first_index), (&old.scenes, old.first_index));
    }
}

#[test]
fn a_scene_that_keeps_failing_is_set_aside_for_a_while() {
    let (mut simulation, [first, _]) = fleet(8, [2, 2], "");
    let bad = *simulation.scenes_of(first).first().unwrap();
    for failures in 1..=3 {
        simulation.fail(first, &[bad]).unwrap();
        assert_eq!(simulation.owned_scenes().contains(&bad), failures < 3);
    }
    assert_eq!(simulation.owned_scenes().len(), 7);
    simulation.wait(FIRST_BAN);
    assert_eq!(simulation.owned_scenes().len(), 8);
}

#[test]
fn failures_with_good_steps_between_them_never_add_up() {
    let (mut simulation, [only]) = fleet(2, [2], "");
    for _ in 0..50 {
        simulation.fail(only, &[0]).unwrap();
        simulation.deliver(only, 10_000, 0);
    }
    assert_eq!(simulation.owned_scenes().len(), 2);
}

#[test]
fn a_simulator_that_crashes_at_random_leaves_nearly_all_scenes_in_play() {
    let set_aside = |seed| {
        let (mut simulation, [only]) = fleet(8, [8], "");
        let mut rng = Rng::seed_from_u64(seed);
        for _ in 0..100 {
            (0..8).for_each(|scene| simulation.deliver(only, 600, scene));
            simulation.fail(only, &[rng.random_range(0..8)]).unwrap();
        }
        simulation.fleet.scenes_aside().count()
    };
    // Chance can make any one scene look bad.
    let counts: Vec<_> = (0..50).map(set_aside).collect();
    assert!(counts.iter().sum::<usize>() < 50 * 8 / 20, "{counts:?}");
}

#[test]
fn many_scenes_that_cannot_be_built_do_not_eject_a_host_that_builds_others() {
    let (mut simulation, [only]) = fleet(100, [8], "");
    for bad in 0..30 {
        (0..3).for_each(|_| simulation.fail(only, &[bad]).unwrap());
    }
    assert!(simulation.owned_scenes().into_iter().eq(30..100));
}

#[test]
fn scenes_stay_with_their_owner_until_the_newcomer_has_built_them() {
    let (mut simulation, [veteran]) = fleet(8, [2], "");
    simulation.builds_at_once = false;
    let newcomer = simulation.join(2);
    simulation.wait(LEASE);
    let promised = simulation.scenes_of(newcomer);
    assert_eq!((simulation.scenes_of(veteran).len(), promised.len()), (8, 4));
    simulation.finish_build(newcomer);
    assert_eq!(simulation.scenes_of(newcomer), promised);
    assert!(simulation.scenes_of(veteran).is_disjoint(&promised));
}

#[test]
fn a_fast_actor_gets_no_more_turns_than_a_slow_one_that_is_on_time() {
    let (mut simulation, [fast, slow]) = fleet(8, [2, 2], "");
    let mut turns = 0;
    for _ in 0..20 {
        while !simulation.actors[&fast].credits.is_empty() {
            simulation.deliver(fast, 1, -1);
            turns += 1;
        }
        simulation.deliver(slow, 1, -1);
    }
    assert!((20..=22).contains(&turns), "{turns}");
}

#[test]
fn the_scenes_of_an_actor_that_lives_but_never_delivers_are_shared() {
    let (mut simulation, [fast, _stuck]) =
        fleet(8, [2, 2], "limits = { reset_seconds = 30, step_seconds = 30 }");
    for seconds in 1..=62 {
        simulation.deliver(fast, 1, -1);
        simulation.wait(Duration::from_secs(1));
        assert!(seconds > 59 || simulation.scenes_of(fast).len() == 4);
    }
    assert_eq!(simulation.scenes_of(fast).len(), 8);
}

#[test]
fn a_host_that_keeps_failing_is_ejected_and_its_scenes_are_cleared() {
    let (mut simulation, [healthy, broken]) = fleet(100, [2, 2], "");
    let refusal = (0..200).find_map(|_| {
        let scene = *simulation.scenes_of(broken).first().unwrap();
        simulation.fail(broken, &[scene]).err()
    });
    assert!(matches!(refusal, Some(Refusal::KeepsFailing(_))));
    simulation.wait(SETTLING_TIME);
    assert_eq!(simulation.scenes_of(healthy).len(), 100);
}

#[test]
fn the_scenes_of_an_actor_that_is_always_late_are_shared() {
    let (mut simulation, [fast, slow]) = fleet(8, [2, 2], "ppo.batch = 4");
    for _ in 0..8 {
        for _ in 0..20 {
            simulation.deliver(fast, 1, -1);
            simulation.wait(TICK);
        }
        simulation.deliver(slow, 1, -1);
    }
    assert_eq!((simulation.scenes_of(fast).len(), simulation.scenes_of(slow).len()), (8, 4));
}

#[test]
fn an_actor_that_does_not_fit_the_run_is_refused_with_the_difference() {
    let settings = "fleet.strict_scenes = true\nlimits.actors = 2";
    let (mut simulation, _) = fleet(5, [4], settings);
    let hello = |envs| Hello { envs: Some(envs), ..Default::default() };
    let mut refusals = Vec::new();
    let held = Some(("another".to_owned(), Default::default()));
    for hello in [hello(2), hello(1 << 20), Hello { held, ..hello(1) }] {
        refusals.push(simulation.try_join(hello).unwrap_err());
    }
    simulation.catalogue[3].episodes = 9;
    refusals.push(simulation.try_join(hello(1)).unwrap_err());
    simulation.catalogue[3].episodes = 1;

    let last = simulation.join(1);
    refusals.push(simulation.try_join(hello(1)).unwrap_err());
    simulation.actors.get_mut(&last).unwrap().is_frozen = true;
    simulation.wait(SETTLING_TIME);
    let mut ready = ready(simulation.actors[&last].assignment.as_ref().unwrap().id, 1);
    ready.fingerprints.insert("module rooms".into(), "2".into());
    refusals.push(simulation.fleet.handle_ready(last, ready, simulation.now).unwrap_err());

    let expected = [
        "5 scenes for 6 envs",
        "1 to 16384 envs",
        "run \"another\"",
        "scene \"s3\" has 9 episodes, and not 1",
        "2 actor(s) already",
        "module rooms",
    ];
    for (refusal, expected) in refusals.iter().zip(expected) {
        assert!(refusal.to_string().contains(expected), "{refusal}");
    }
}
