//! `troupe eval`.

use std::io::{BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use troupe_actor::evaluation::Evaluation;
use troupe_cli::{args, process};
use troupe_common::wire::{differing_fingerprints, printable_json};
use troupe_store::{Animation, WholeFile};

use crate::playing::{self, Playing};
use crate::report::Report;

pub fn run(args: args::Eval) -> Result<ExitCode> {
    let playing = Playing::start(&args.play, "episodes")?;
    playing.conclude(evaluate(&args, &playing))
}

fn evaluate(args: &args::Eval, playing: &Playing) -> Result<()> {
    let checkpoint = playing::load(&args.play.stored)?;
    let mut overrides = playing::overrides(&args.play)?;
    overrides.extend(args.episodes.map(|count| format!("eval.episodes={count}")));
    overrides
        .extend((args.play.greedy || args.sample).then(|| format!("eval.greedy={}", !args.sample)));
    if let Some(split) = &args.split {
        overrides.push(format!("eval.split={}", json!(split)));
        if Some(split.as_str()) != checkpoint.config.env.split() {
            overrides.insert(0, "eval.scenes=[]".to_owned());
        }
    }
    let config = playing::adjust(&checkpoint.config, &overrides)?;
    ensure!(
        config.env.split() == checkpoint.config.env.split(),
        "`env.kwargs.split` is for training: give `--split`"
    );
    let evaluation = Evaluation {
        config: &config,
        spaces: &checkpoint.spaces,
        snapshot: playing.snapshot(&checkpoint)?,
        scenes: &args.play.scenes,
        site: &playing.site,
        interrupt: &playing.interrupt,
    };

    // Whatever may be refused comes before the long part.
    let cannot_write =
        || format!("cannot write {}", args.out.clone().unwrap_or_default().display());
    ensure!(args.out.is_none() || args.out != args.gif, "`--out` and `--gif` name the same file");
    let out = args.out.as_deref().map(troupe_store::open_whole).transpose()?;
    let mut filmed = None;
    if let Some(path) = &args.gif {
        let mut animation = Animation::create(path)?;
        let played =
            evaluation.film(args.gif_episode, &mut |frame| Ok(animation.add(frame)?))?.totals;
        animation.finish()?;
        filmed = Some((path, played));
    }

    let mut progress = playing.progress();
    let results = evaluation.play(&mut |done, total| progress(done as u64, total as u64))?;
    playing.hide_progress();
    if let Some(difference) =
        differing_fingerprints(&checkpoint.fingerprints, &results.fingerprints)
    {
        tracing::warn!("the env has changed since the checkpoint: {difference}");
    }
    let report = Report::new(&checkpoint, &config, &results);
    report.warn_of_cuts();
    let write_episodes = |file| {
        let mut file = BufWriter::new(file);
        report
            .episodes()
            .try_for_each(|line| writeln!(file, "{}", printable_json(&line.to_string())))?;
        WholeFile::commit(file.into_inner()?)
    };
    let written = out.map_or(Ok(()), write_episodes).with_context(cannot_write);
    match args.json {
        true => process::print_json(&report.json())?,
        false => std::io::stdout().write_all(report.text()?.as_bytes())?,
    }
    if let Some((path, played)) = filmed {
        let (number, steps, reward) = (args.gif_episode, played.length, played.reward);
        tracing::info!(
            "wrote {}: episode {number}, with {steps} steps and a return of {reward:.3}",
            path.display()
        );
    }
    written
}
