//! A report for people.

use std::fmt::Write as _;

use anyhow::Result;
use indicatif::HumanCount;
use troupe_proto::v1::{ActorStatus, GetStatusResponse, SceneStatus};
use troupe_query::diagnosis::word;

use super::Report;
use crate::table::{MAX_MEASURE_COLUMNS, align, ending, shown};

/// In each table. `--json` has them all.
const MAX_ROWS: usize = 20;

pub fn render(Report { status, actors, scenes }: &Report) -> Result<String> {
    let mut page = String::new();
    write_summary(&mut page, status)?;
    write_actors(&mut page, actors)?;
    write_scenes(&mut page, scenes)?;
    align(&page)
}

fn write_summary(page: &mut String, status: &GetStatusResponse) -> Result<()> {
    let metrics = status.metrics.clone().unwrap_or_default();
    let (state, env) = (word(status.state().as_str_name()), shown(&status.env));
    writeln!(page, "run\t{state} on {env}, {:.0}% of its budget spent", 100.0 * status.progress)?;
    let (step, update) = (HumanCount(metrics.step), HumanCount(metrics.update));
    write!(page, "step\t{step}, in {update} updates and {} s", HumanCount(metrics.seconds as u64))?;
    if let (Some(&speed), Some(lag)) =
        (metrics.values.get("steps_per_second"), metrics.values.get("lag"))
    {
        write!(page, "; {} steps/s, lag {lag:.1}", HumanCount(speed as u64))?;
    }
    match (metrics.values.get("episode_return"), metrics.values.get("episode_length")) {
        (Some(mean), Some(length)) => {
            write!(page, "\nepisodes\treturn {mean:.2}, length {length:.1}")?
        }
        _ => write!(page, "\nepisodes\tnone has ended")?,
    }
    for (name, mean) in &metrics.measures {
        write!(page, ", {} {mean:.3}", shown(name))?;
    }
    writeln!(page)?;
    if let (Some(mean), Some(&step)) =
        (metrics.values.get("eval_return"), metrics.values.get("eval_step"))
    {
        writeln!(page, "evaluation\treturn {mean:.2}, at step {}", HumanCount(step as u64))?;
    }
    let faults = ["dropped_sequences", "skipped_minibatches", "invalid_values", "env_failures"];
    let counts = faults.iter().filter_map(|&name| {
        let count = *metrics.values.get(name).filter(|&&count| count > 0.0)?;
        Some(format!("{name} {}", HumanCount(count as u64)))
    });
    if let Some(counts) = counts.reduce(|list, count| format!("{list}, {count}")) {
        writeln!(page, "faults\t{counts}")?;
    }
    if let Some(found) = &status.bottleneck {
        let kind = word(found.kind().as_str_name());
        writeln!(page, "bottleneck\t{kind}: {}", shown(&found.evidence))?;
        writeln!(page, "to go faster\t{}", shown(&found.advice))?;
    }
    for notice in &status.notices {
        writeln!(page, "note\t{}", shown(notice))?;
    }
    Ok(())
}

fn write_actors(page: &mut String, actors: &[ActorStatus]) -> Result<()> {
    if !actors.is_empty() {
        writeln!(
            page,
            "\nactor\tstate\tenvs\tscenes\tsteps/s\tlag\tin envs\tinference\tnetwork\tidle"
        )?;
    }
    for actor in actors.iter().take(MAX_ROWS) {
        let (name, state) = (shown(&actor.name), word(actor.state().as_str_name()));
        let speed = HumanCount(actor.steps_per_second as u64);
        write!(
            page,
            "{name}\t{state}\t{}\t{}\t{speed}\t{:.1}",
            actor.envs, actor.scene_count, actor.lag
        )?;
        for share in [actor.env_share, actor.inference_share, actor.network_share, actor.idle_share]
        {
            write!(page, "\t{:.0}%", 100.0 * share)?;
        }
        writeln!(page)?;
    }
    write_rest(page, actors.len(), "actors")
}

/// The worst first.
fn write_scenes(page: &mut String, scenes: &[SceneStatus]) -> Result<()> {
    let mut scenes: Vec<_> = scenes.iter().collect();
    let score = |scene: &SceneStatus| scene.episode_return.unwrap_or(f64::INFINITY);
    scenes.sort_by(|a, b| score(a).total_cmp(&score(b)));
    let Some(first) = scenes.first() else { return Ok(()) };
    let measures: Vec<_> = first.measures.keys().take(MAX_MEASURE_COLUMNS).collect();
    write!(page, "\nscene\tsteps\tepisodes\treturn\tlength")?;
    measures.iter().try_for_each(|name| write!(page, "\t{}", shown(name)))?;
    writeln!(page, "\tactors")?;
    for scene in scenes.iter().take(MAX_ROWS) {
        let (steps, episodes) = (HumanCount(scene.steps), HumanCount(scene.episodes));
        write!(page, "{}\t{steps}\t{episodes}", shown(ending(&scene.name)))?;
        let own = measures.iter().map(|&name| scene.measures.get(name).copied());
        for mean in [scene.episode_return, scene.episode_length].into_iter().chain(own) {
            write!(page, "\t{}", mean.map_or("-".to_owned(), |mean| format!("{mean:.2}")))?;
        }
        let owners = match &scene.actors[..] {
            _ if scene.is_set_aside => "set aside".to_owned(),
            [] => "-".to_owned(),
            [only] => shown(only),
            [first, others @ ..] => format!("{} and {} more", shown(first), others.len()),
        };
        writeln!(page, "\t{owners}")?;
    }
    if first.measures.len() > MAX_MEASURE_COLUMNS {
        writeln!(page, "and more measures, which `--json` lists")?;
    }
    write_rest(page, scenes.len(), "scenes")
}

fn write_rest(page: &mut String, count: usize, what: &str) -> Result<()> {
    if count > MAX_ROWS {
        writeln!(page, "and {} more {what}, which `--json` lists", count - MAX_ROWS)?;
    }
    Ok(())
}
