//! A report for programs. `docs/monitoring.md` describes it.

use serde_json::{Value, json};
use troupe_proto::v1::{ActorStatus, SceneStatus};
use troupe_query::diagnosis::word;

use super::Report;

pub fn render(Report { status, actors, scenes }: &Report) -> Value {
    let metrics = status.metrics.clone().unwrap_or_default();
    let bottleneck = status.bottleneck.as_ref().map(|found| {
        let kind = word(found.kind().as_str_name());
        json!({ "kind": kind, "evidence": found.evidence, "advice": found.advice })
    });
    let mut report = json!({
        "run": status.run,
        "state": word(status.state().as_str_name()),
        "env": status.env,
        "progress": status.progress,
        "step": metrics.step,
        "update": metrics.update,
        "seconds": metrics.seconds,
        "measures": metrics.measures,
        "bottleneck": bottleneck,
        "notices": status.notices,
        "learner_busy": status.learner_busy,
        "fleet": actors.iter().map(actor).collect::<Value>(),
        "scenes": scenes.iter().map(scene).collect::<Value>(),
    });
    for (name, value) in metrics.values {
        // Counts came as doubles.
        let is_count = value.fract() == 0.0 && (0.0..1e15).contains(&value);
        report[name] = if is_count { json!(value as u64) } else { json!(value) };
    }
    report["actors"] = actors.len().into();
    report
}

fn actor(actor: &ActorStatus) -> Value {
    json!({
        "lease": actor.lease,
        "name": actor.name,
        "state": word(actor.state().as_str_name()),
        "envs": actor.envs,
        "scene_count": actor.scene_count,
        "scenes": actor.scenes,
        "steps_per_second": actor.steps_per_second,
        "lag": actor.lag,
        "env_share": actor.env_share,
        "inference_share": actor.inference_share,
        "network_share": actor.network_share,
        "idle_share": actor.idle_share,
    })
}

fn scene(scene: &SceneStatus) -> Value {
    json!({
        "name": scene.name,
        "actors": scene.actors,
        "is_set_aside": scene.is_set_aside,
        "steps": scene.steps,
        "episodes": scene.episodes,
        "episode_return": scene.episode_return,
        "episode_length": scene.episode_length,
        "measures": scene.measures,
    })
}
