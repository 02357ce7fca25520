//! The one rule by which scenes are shared: among actors, then devices, then envs.
//!
//! A *card* is one place in an owner's share. There is a card for each scene or for each env,
//! whichever are more, so that every env has something to play and any repetition is even.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::Scene;
use crate::config::SceneOrder;

/// Shares `scenes`, which may hold repeats, among owners.
///
/// Owner `i` has `envs[i]` envs, and held `previous[i]` before, if anything. Each gets cards in
/// proportion to its envs, and keeps the scenes that it can. The rest go in order to whoever has
/// the least for each env, so that among equal new owners scene k goes to owner k mod N. In the
/// balanced order the largest go first, and "least" counts their sizes.
pub fn deal(
    previous: &[Vec<Scene>],
    envs: &[usize],
    scenes: &[Scene],
    order: SceneOrder,
) -> Vec<Vec<Scene>> {
    if scenes.is_empty() || envs.is_empty() {
        return vec![Vec::new(); envs.len()];
    }
    let cards = scenes.len().max(envs.iter().sum());
    let mut table = Table::new(scenes, cards, order);
    let held: Vec<_> = (0..envs.len())
        .map(|owner| table.count(previous.get(owner).map_or(&[], Vec::as_slice)))
        .collect();
    let quotas = quotas(envs, cards, |owner| held[owner].iter().map(|(_, count)| count).sum());
    let mut hands: Vec<_> =
        quotas.into_iter().map(|room| Hand { room, ..Hand::default() }).collect();
    table.return_held(&mut hands, held);
    table.deal_rest(&mut hands, envs);
    hands.into_iter().map(|hand| table.share(hand)).collect()
}

/// Adams's apportionment: each card goes to whoever has the fewest per env, so no env has none.
/// A tie goes to an owner that can fill the place with a scene that it already holds.
fn quotas(envs: &[usize], cards: usize, held: impl Fn(usize) -> usize) -> Vec<usize> {
    let held: Vec<_> = (0..envs.len()).map(held).collect();
    let claim = |owner: usize, quota: usize| {
        Reverse((per_env(quota as u128, envs[owner]), quota >= held[owner], owner))
    };
    let mut quotas = vec![0; envs.len()];
    let mut claims: BinaryHeap<_> = (0..envs.len()).map(|owner| claim(owner, 0)).collect();
    for _ in 0..cards {
        let Reverse((_, _, owner)) = claims.pop().expect("there is an owner");
        quotas[owner] += 1;
        claims.push(claim(owner, quotas[owner]));
    }
    quotas
}

/// In fixed point, so that it can be ordered.
fn per_env(amount: u128, envs: usize) -> u128 {
    (amount << 32) / envs.max(1) as u128
}

/// One scene's undealt cards.
struct Pile<'a> {
    scene: &'a Scene,
    size: u128,
    cards: usize,
}

#[derive(Default)]
struct Hand {
    /// The pile of each card.
    cards: Vec<usize>,
    room: usize,
    load: u128,
}

struct Table<'a> {
    /// In the order of dealing.
    piles: Vec<Pile<'a>>,
    pile_of_scene: HashMap<u32, usize>,
}

impl<'a> Table<'a> {
    fn new(scenes: &'a [Scene], cards: usize, order: SceneOrder) -> Self {
        let size = |scene: &Scene| match order {
            SceneOrder::Balanced => scene.episodes.max(1),
            SceneOrder::Given | SceneOrder::Shuffled => 1,
        };
        let mut scenes: Vec<_> = scenes.iter().collect();
        scenes.sort_by_key(|scene| Reverse(size(scene)));
        let (mut piles, mut pile_of_scene) = (Vec::new(), HashMap::new());
        for scene in scenes.into_iter().cycle().take(cards) {
            let pile = *pile_of_scene.entry(scene.id).or_insert_with(|| {
                piles.push(Pile { scene, size: size(scene).into(), cards: 0 });
                piles.len() - 1
            });
            piles[pile].cards += 1;
        }
        Self { piles, pile_of_scene }
    }

    /// The piles that `share` draws on, in order, each with its number of cards.
    fn count(&self, share: &[Scene]) -> Vec<(usize, usize)> {
        let mut piles: Vec<_> =
            share.iter().filter_map(|scene| self.pile_of_scene.get(&scene.id)).collect();
        piles.sort();
        piles.chunk_by(|a, b| a == b).map(|run| (*run[0], run.len())).collect()
    }

    /// An owner also takes the unclaimed cards of a scene that it keeps, so that few scenes are
    /// split between owners.
    fn return_held(&mut self, hands: &mut [Hand], held: Vec<Vec<(usize, usize)>>) {
        let mut claimed = vec![0; self.piles.len()];
        held.iter().flatten().for_each(|&(pile, count)| claimed[pile] += count);
        for (hand, held) in hands.iter_mut().zip(held) {
            // If some must go, an evenly spaced sample stays, which keeps the mix of sizes.
            let (room, total) = (hand.room, held.len());
            let is_sampled = |place: usize| (place * room + total / 2) % total + room >= total;
            let mut held: Vec<_> = held.into_iter().enumerate().collect();
            held.sort_by_key(|&(place, (_, count))| (Reverse(count), !is_sampled(place)));
            for (_, (pile, count)) in held {
                claimed[pile] -= count;
                let unclaimed = self.piles[pile].cards.saturating_sub(claimed[pile]);
                self.give(hand, pile, count.max(unclaimed));
            }
        }
    }

    fn deal_rest(&mut self, hands: &mut [Hand], envs: &[usize]) {
        let claim = |owner: usize, hand: &Hand| {
            (hand.room > 0).then(|| Reverse((per_env(hand.load, envs[owner]), owner)))
        };
        let mut claims: BinaryHeap<_> =
            hands.iter().enumerate().filter_map(|(owner, hand)| claim(owner, hand)).collect();
        let mut open: Vec<_> = (0..self.piles.len()).collect();
        while !claims.is_empty() {
            open.retain(|&pile| self.piles[pile].cards > 0);
            for &pile in &open {
                let Some(Reverse((_, owner))) = claims.pop() else { break };
                self.give(&mut hands[owner], pile, usize::MAX);
                claims.extend(claim(owner, &hands[owner]));
            }
        }
    }

    fn give(&mut self, hand: &mut Hand, pile: usize, most: usize) {
        let Pile { size, cards, .. } = &mut self.piles[pile];
        let count = most.min(hand.room).min(*cards);
        *cards -= count;
        hand.room -= count;
        hand.load += *size * count as u128;
        hand.cards.extend(std::iter::repeat_n(pile, count));
    }

    /// In the order of dealing, so that equal shares compare equal.
    fn share(&self, mut hand: Hand) -> Vec<Scene> {
        hand.cards.sort();
        hand.cards.into_iter().map(|pile| self.piles[pile].scene.clone()).collect()
    }
}
