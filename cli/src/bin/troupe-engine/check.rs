//! `troupe check`.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar};
use troupe_actor::checking::{Check, Findings};
use troupe_actor::{Interrupt, Site};
use troupe_cli::process::StopSignal;
use troupe_cli::table::{align, shown};
use troupe_cli::{args, config};
use troupe_common::config::{Config, DeviceChoice};
use troupe_common::scenes::{Scene, Split};
use troupe_policy::{Policy, runtime};

const MAX_SCENE_NAMES: usize = 6;

pub fn run(args: args::Check) -> Result<ExitCode> {
    args::Log::default().start(ProgressBar::hidden());
    let interrupt = Interrupt::default();
    let signal = StopSignal::install(&interrupt.0)?;
    check(&args, &interrupt)
        .map(|()| ExitCode::SUCCESS)
        .or_else(|error| signal.exit_code().ok_or(error))
}

fn check(args: &args::Check, interrupt: &Interrupt) -> Result<()> {
    let mut config = config::load(&args.config, &args.set)?;
    troupe_learner::read_encoder(&mut config.network)?;
    troupe_learner::read_ancestor(&config)?;
    let (python, data_root) = (args.paths.python()?, args.paths.data_root.clone());
    let device = runtime::select_device(DeviceChoice::Cpu)?;
    let site = Site { python, data_root, device, env_devices: None, cores: 1 };
    let mut check = Check::new(&config, &site, interrupt)?;
    let policy = Policy::new(&config.network, check.spaces(), device)?;
    // Before the steps, in case they fail.
    print(
        &(describe_spaces(&policy)?
            + &describe_network(&policy)?
            + &describe_scenes(&check.split, &config)),
    )?;
    let findings = check.step(args.steps as u64, |input| policy.takes_as_it_is(input))?;
    print(&describe_findings(&findings, &policy)?)
}

fn print(page: &str) -> Result<()> {
    Ok(std::io::stdout().write_all(align(page)?.as_bytes())?)
}

fn describe_spaces(policy: &Policy) -> Result<String> {
    let mut page = "input\tspace\tread as\n".to_owned();
    for (input, (path, leaf)) in policy.spaces().observation().leaves().iter().enumerate() {
        writeln!(
            page,
            "{}\t{leaf}\t{}",
            shown(path),
            policy.describe(input).unwrap_or("-".into())
        )?;
    }
    page += "\noutput\tspace\n";
    for (path, leaf) in policy.spaces().action().leaves() {
        writeln!(page, "{}\t{leaf}", shown(path))?;
    }
    Ok(page)
}

/// A row for each part, as a ResNet has too many layers to list.
fn describe_network(policy: &Policy) -> Result<String> {
    fn part(name: &str) -> &str {
        let dots = match name.split('.').next() {
            Some("cnn") => 2,
            Some("mlp") => 1,
            first => return first.unwrap_or(name),
        };
        name.rsplitn(dots + 1, '.').last().unwrap_or(name)
    }
    let trained =
        Vec::from_iter(policy.parameters().entries().iter().filter(|entry| entry.is_trained));
    let mut page = "\nnetwork\tparameters\n".to_owned();
    for entries in trained.chunk_by(|a, b| part(&a.name) == part(&b.name)) {
        let count: i64 = entries.iter().map(|entry| entry.size()).sum();
        writeln!(page, "{}\t{}", shown(part(&entries[0].name)), HumanCount(count as u64))?;
    }
    writeln!(page, "in all\t{}", HumanCount(policy.parameters().trained().numel() as u64))?;
    Ok(page)
}

fn describe_scenes(Split { training, held_out }: &Split, config: &Config) -> String {
    let list = |scenes: &[Scene]| {
        let names =
            Vec::from_iter(scenes.iter().take(MAX_SCENE_NAMES).map(|scene| shown(&scene.name)));
        format!(
            "{}\t{}{}",
            scenes.len(),
            names.join(", "),
            if scenes.len() > names.len() { ", ..." } else { "" }
        )
    };
    let (scenes, envs) = (training.len(), config.fleet.envs);
    let share = match scenes {
        0 => return "\nThere are no scenes.\n".to_owned(),
        _ if scenes < envs => {
            format!("about {:.1} of the {envs} envs play each", envs as f64 / scenes as f64)
        }
        _ => format!("each of the {envs} envs plays about {:.1}", scenes as f64 / envs as f64),
    };
    format!(
        "\nscenes\tcount\ntraining\t{}\nheld out\t{}\nIn training, {share}.\n",
        list(training),
        list(held_out)
    )
}

fn describe_findings(findings: &Findings, policy: &Policy) -> Result<String> {
    let Findings { steps, steps_per_second, episodes, ranges, rewards, problems } = findings;
    let [steps, speed] = [*steps, *steps_per_second as u64].map(HumanCount);
    let mut page = format!(
        "\n{steps} random steps, at {speed} a second, ended {episodes} episode(s).\n\nseen\tleast\tgreatest\n"
    );
    let names = policy.spaces().observation().leaves().iter().map(|(path, _)| path.as_str());
    for (name, &[least, greatest]) in names.zip(ranges).chain([("reward", rewards)]) {
        writeln!(page, "{}\t{}\t{}", shown(name), least as f32, greatest as f32)?;
    }
    page += if problems.is_empty() { "\nNo problem was found.\n" } else { "\n" };
    problems.iter().try_for_each(|problem| writeln!(page, "note: {}", shown(problem)))?;
    Ok(page)
}
