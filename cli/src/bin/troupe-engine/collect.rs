//! `troupe collect`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use troupe_actor::collecting::{Amount, Collection};
use troupe_actor::policies::Behaviour;
use troupe_cli::{args, config, process};
use troupe_store::RunDir;

use crate::dataset::Dataset;
use crate::playing::{self, Playing};

pub fn run(args: args::Collect) -> Result<ExitCode> {
    let playing =
        Playing::start(&args.play, if args.steps.is_some() { "steps" } else { "episodes" })?;
    process::allow_all_descriptors();
    let folder = claim_folder(&args)?;
    let result = collect(&args, &playing, &folder);
    // This fails unless it is still empty.
    let _ = fs::remove_dir(&folder);
    playing.conclude(result)
}

fn collect(args: &args::Collect, playing: &Playing, folder: &Path) -> Result<()> {
    let (play, overrides) = (&args.play, playing::overrides(&args.play)?);
    let source = &play.stored.dir;
    let is_config = args.random
        && !source.is_dir()
        && source.extension().is_none_or(|ending| ending != "safetensors");
    ensure!(
        args.random || source.extension().is_none_or(|ending| ending != "toml"),
        "a config has no policy: give a run directory, or `--random`"
    );
    let checkpoint = (!is_config).then(|| playing::load(&play.stored)).transpose()?;
    let mut config = match &checkpoint {
        Some(checkpoint) => playing::adjust(&checkpoint.config, &overrides)?,
        None => config::load(source, &overrides)?,
    };
    config.eval.envs =
        config.eval.envs.min(args.episodes.map_or(usize::MAX, |count| count as usize));
    let policy = checkpoint.as_ref().filter(|_| !args.random);
    let snapshot = policy.map(|policy| playing.snapshot(policy)).transpose()?;
    let behaviour =
        snapshot.map_or(Behaviour::Random, |snapshot| Behaviour::of(snapshot, play.greedy));

    let mut collection =
        Collection::new(&config, &play.scenes, &playing.site, folder, &playing.interrupt)?;
    if let Some(policy) = policy {
        policy
            .spaces
            .check_same(collection.spaces())
            .context("the env's spaces are not the policy's")?;
    }
    let mut about = json!({
        "env": config.env.name(),
        "run": policy.map(|policy| &policy.counters.run),
        "step": policy.map(|policy| policy.counters.step),
        "actions": if args.random { "random" } else if play.greedy { "greedy" } else { "sampled" },
        "seed": config.eval.seed,
        "scenes": Vec::from_iter(collection.scenes.iter().map(|scene| scene.name.as_str())),
    });
    let total = args.steps.or(args.episodes).expect("clap requires one");
    let amount = if args.steps.is_some() { Amount::Steps(total) } else { Amount::Episodes(total) };
    let (mut dataset, mut progress) =
        (Dataset::create(folder, collection.spaces())?, playing.progress());
    let result = collection.run(
        &behaviour,
        amount,
        &mut |trajectory| dataset.add(&trajectory),
        &mut |done| progress(done, total),
    );
    playing.hide_progress();

    about["env_failures"] = collection.failures.into();
    // What came before a failure or a signal is kept.
    let totals = dataset.finish(about, result.is_ok());
    if let (Err(_), Ok(totals)) = (&result, &totals) {
        tracing::warn!("stopped early; {} holds {} steps", folder.display(), totals["steps"]);
    }
    result.and_then(|()| process::print_json(&totals?))
}

/// One that is empty, so that nothing is overwritten.
fn claim_folder(args: &args::Collect) -> Result<PathBuf> {
    let folder = args.out.clone().unwrap_or_else(|| {
        let parent = RunDir::around(&args.play.stored.dir)
            .filter(|run| !run.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        let mut numbered = (1..).map(|number| parent.join(format!("collected-{number}")));
        numbered.find(|folder| !folder.exists()).expect("the numbers are endless")
    });
    let entries = fs::create_dir_all(&folder).and_then(|()| fs::read_dir(&folder));
    let is_empty =
        entries.with_context(|| format!("cannot create {}", folder.display()))?.next().is_none();
    ensure!(is_empty, "{} is not empty: choose another `--out`", folder.display());
    Ok(folder)
}
