//! What holds a run back, judged from measured times, and what to change.

use troupe_common::config::Config;
use troupe_common::times::Times;
pub use troupe_proto::v1::Bottleneck;
pub use troupe_proto::v1::bottleneck::Kind;

use crate::survey::{Actor, ActorState, State, Survey};

/// A stage that is busy for this share of the time sets the pace.
const SATURATED: f64 = 0.75;
/// Actors that work for less than this share are more than the run can use.
const UNDERUSED: f64 = 0.5;
const MAX_NAMES: usize = 5;

pub const KINDS: [Kind; 5] =
    [Kind::Environments, Kind::Inference, Kind::Network, Kind::Credits, Kind::Learner];

/// From an enum value's name in the `.proto`, such as `KIND_LEARNER`, to a word for people.
pub fn word(name: &str) -> String {
    name.split_once('_').map_or(name, |(_, word)| word).to_lowercase()
}

pub fn bottleneck(survey: &Survey, config: &Config) -> Option<Bottleneck> {
    let working = working(survey);
    let &(busiest, shares) = working.iter().max_by(|a, b| a.1.busy().total_cmp(&b.1.busy()))?;
    let fleet = working.iter().fold(Times::default(), |sum, &(_, shares)| sum + shares);
    let mean = fleet.map(|sum| sum / working.len() as f64);
    let (learner, name) = (survey.learner_busy, &busiest.name);

    let (kind, evidence, advice) = if learner >= SATURATED && learner >= shares.busy() {
        let evidence = format!("it has a batch to work on {} of the time", percent(learner));
        let hardware = match config.device.gpu_index() {
            Some(_) => "",
            None => "give it a GPU or more threads (`fleet.learner_threads`), ",
        };
        let advice =
            format!("{hardware}lower `ppo.epochs` or `ppo.minibatches`, or shrink the network");
        (Kind::Learner, evidence, advice)
    } else if shares.busy() >= SATURATED {
        let (kind, share, activity, remedy) = if shares.envs >= shares.inference {
            let remedy = "or cores for them; raise `fleet.workers` if the env mostly waits; or make the env faster";
            (Kind::Environments, shares.envs, "waits for its envs", remedy)
        } else {
            let remedy = "put inference on a GPU (`fleet.device`), or shrink the network";
            (Kind::Inference, shares.inference, "runs the network", remedy)
        };
        let advice = if mean.busy() < SATURATED {
            "the other actors wait for that one, so give it fewer envs (`--envs`)".to_owned()
        } else {
            format!("add actors (`fleet.actors`), {remedy}")
        };
        (kind, format!("actor {name} {activity} {} of the time", percent(share)), advice)
    } else if fleet.network >= fleet.busy().max(learner) {
        let evidence = format!(
            "actors wait on it {} of the time, and work {}",
            percent(mean.network),
            percent(mean.busy())
        );
        let advice = "raise `ppo.max_lag` or `ppo.rollout`, so that more is under way at once, or \
                      move the actors nearer to the learner";
        (Kind::Network, evidence, advice.to_owned())
    } else {
        let evidence = format!(
            "the learner works {} of the time and actors {}, as each waits for the other",
            percent(learner),
            percent(mean.busy())
        );
        let advice = match (config.fleet.lockstep, config.ppo.max_lag) {
            (true, _) => "turn off `fleet.lockstep`, under which they take turns",
            (_, 0) => "set `ppo.max_lag` to 1, so that collecting and training overlap",
            _ => "raise `ppo.batch` or `ppo.max_lag`, so that more envs collect at once",
        };
        (Kind::Credits, evidence, advice.to_owned())
    };
    Some(Bottleneck { kind: kind.into(), evidence, advice })
}

/// What else deserves attention.
pub fn notices(survey: &Survey, config: &Config) -> Vec<String> {
    let cause = survey.last_failure.iter().filter(|_| survey.state == State::Waiting);
    let mut notices: Vec<_> = cause.map(|cause| format!("no actor is ready; {cause}")).collect();
    let working = working(survey);
    let busy: f64 = working.iter().map(|(_, shares)| shares.busy()).sum();
    let enough = ((busy / SATURATED).ceil() as usize).max(1);
    let is_underused = working.iter().all(|(_, shares)| shares.busy() < UNDERUSED);
    if survey.learner_busy >= SATURATED && is_underused && enough < working.len() {
        notices.push(format!(
            "{} of {} actors are surplus: about {enough} would keep this learner busy",
            working.len() - enough,
            working.len()
        ));
    }

    let envs: usize = survey.actors.iter().map(|actor| actor.envs).sum();
    let (batch, room) = (config.ppo.batch, config.ppo.batch * (config.ppo.max_lag as usize + 1));
    if envs > room {
        notices.push(format!(
            "only {room} of the fleet's {envs} envs can collect at once, and an update sees \
             {batch}: raise `ppo.batch`, or run fewer envs"
        ));
    }

    let late = survey.actors.iter().filter(|actor| actor.state == ActorState::Late);
    if let Some(names) = list(late.map(|actor| actor.name.clone())) {
        notices.push(format!(
            "always late, so little of their work is used: {names}. Give them fewer envs \
             (`--envs`), or raise `ppo.max_lag`"
        ));
    }
    let aside = survey.set_aside.iter().map(|&id| format!("{:?}", survey.scenes[id as usize].name));
    if let Some(names) = list(aside) {
        notices.push(format!("scenes set aside, as they keep failing: {names}. The log says why"));
    }
    notices
}

/// The actors that set the pace, with their shares of time. There are none unless the run is training.
fn working(survey: &Survey) -> Vec<(&Actor, Times)> {
    let counts =
        |actor: &&Actor| survey.state == State::Training && actor.state == ActorState::Ready;
    let actors = survey.actors.iter().filter(counts);
    actors.filter_map(|actor| Some((actor, actor.usage.shares?))).collect()
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn list(mut names: impl Iterator<Item = String>) -> Option<String> {
    let shown = names.by_ref().take(MAX_NAMES).reduce(|list, name| format!("{list}, {name}"))?;
    Some(match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    })
}
