use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use troupe_learner::fleet::{Grant, Lease, Ledger};

fn grants(ledger: &mut Ledger<Grant>, now: Instant) -> Vec<Grant> {
    std::iter::from_fn(|| ledger.poll_grant(now)).collect()
}

/// With the oldest weights that the credit allows.
fn deliver(ledger: &mut Ledger<Grant>, grant: Grant, now: Instant) {
    ledger.deliver(grant.lease, grant.id, grant.envs, grant.update, grant, now).unwrap();
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_healthy_fleet_trains_on_each_sequence_once_within_the_lag(
        groups in prop::collection::vec(1..=8usize, 1..6),
        batch in 8..40usize,
        max_lag in 1..4u64,
        choices in prop::collection::vec(any::<prop::sample::Index>(), 300),
    ) {
        let now = Instant::now();
        let mut ledger = Ledger::new(batch, max_lag, 0);
        for (lease, &envs) in (0..).zip(&groups) {
            ledger.open(Lease(lease), &[envs]);
        }
        let (mut out, mut training, mut seen) = (Vec::new(), VecDeque::new(), HashSet::new());
        let (mut granted, mut updates) = (0, 0);
        for choice in choices {
            for grant in grants(&mut ledger, now) {
                granted += grant.envs;
                out.push(grant);
            }
            prop_assert!(granted - updates * batch <= (max_lag as usize + 1) * batch);
            training.extend(std::iter::from_fn(|| ledger.poll_batch()));
            // Rollouts arrive, and updates end, in any order. There is always one of them to come.
            let event = choice.index(out.len() + training.len());
            if event < out.len() {
                deliver(&mut ledger, out.swap_remove(event), now);
                continue;
            }
            let parts = training.pop_front().unwrap();
            prop_assert_eq!(parts.iter().map(|part| part.envs.len()).sum::<usize>(), batch);
            for part in parts {
                prop_assert!(updates as u64 - part.rollout.update <= max_lag);
                prop_assert!(part.envs.clone().all(|env| seen.insert((part.rollout.id, env))));
            }
            ledger.finish_update(Duration::ZERO);
            updates += 1;
        }
        prop_assert!(updates > 0);
        prop_assert_eq!(ledger.take_dropped(), 0);
    }
}

#[test]
fn an_overdue_credit_is_reissued_and_its_stale_rollout_dropped() {
    let start = Instant::now();
    let mut ledger = Ledger::new(4, 0, 0);
    ledger.open(Lease(1), &[2]);
    ledger.open(Lease(2), &[2]);
    let [late, prompt] = grants(&mut ledger, start)[..] else { panic!("a batch is two credits") };
    deliver(&mut ledger, prompt, start);
    assert!(ledger.poll_batch().is_none() && grants(&mut ledger, start).is_empty());

    let later = start + Duration::from_secs(60);
    ledger.expire(later);
    let [again] = grants(&mut ledger, later)[..] else { panic!("one place is free") };
    deliver(&mut ledger, again, later);
    assert_eq!(ledger.poll_batch().unwrap().len(), 2);
    ledger.finish_update(Duration::ZERO);

    deliver(&mut ledger, late, later);
    assert!(ledger.poll_batch().is_none());
    assert_eq!(ledger.take_dropped(), 2);
}

#[test]
fn nobody_waits_for_a_late_actor_until_it_is_on_time_again() {
    let mut now = Instant::now();
    let mut ledger = Ledger::new(2, 0, 0);
    ledger.open(Lease(1), &[2]);
    ledger.open(Lease(2), &[2]);
    let mut slow = Vec::new();
    // Gives whether a batch could be cut with only the fast actor answering.
    let mut round = |ledger: &mut Ledger<Grant>, slow: &mut Vec<Grant>, wait: u64| {
        now += Duration::from_secs(wait);
        ledger.expire(now);
        slow.drain(..).for_each(|grant| deliver(ledger, grant, now));
        while ledger.poll_batch().is_some() {
            ledger.finish_update(Duration::ZERO);
        }
        for grant in grants(ledger, now) {
            if grant.lease == Lease(1) { deliver(ledger, grant, now) } else { slow.push(grant) }
        }
        ledger.poll_batch().inspect(|_| ledger.finish_update(Duration::ZERO)).is_some()
    };
    let waits = [0, 0, 1, 1, 1, 0, 0];
    let went_on = waits.map(|wait| round(&mut ledger, &mut slow, wait));
    assert_eq!(went_on[..5], [true, false, true, true, true]);
    assert!(went_on[5..].contains(&false));
}

#[test]
fn a_rollout_needs_its_own_unused_credit() {
    let now = Instant::now();
    let mut ledger = Ledger::new(2, 0, 5);
    ledger.open(Lease(1), &[2]);
    let grant = ledger.poll_grant(now).unwrap();
    let mut attempt = |lease, envs, update| {
        ledger.deliver(Lease(lease), grant.id, envs, update, grant, now).is_ok()
    };
    assert!(!attempt(2, 2, 5) && !attempt(1, 3, 5) && !attempt(1, 2, 4) && !attempt(1, 2, 6));
    assert!(attempt(1, 2, 5) && !attempt(1, 2, 5));
}
