//! `troupe dataset`. It needs no libtorch.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressIterator};
use serde::Serialize;
use troupe_common::wire::printable;
use troupe_pointnav::dataset::{SPLIT, Split};
use troupe_pointnav::depth::Model;
use troupe_pointnav::houses::{self, Recipe};
use troupe_pointnav::scene::Scene;
use troupe_pointnav::{navmesh, task};

use crate::args::{Dataset, Generate, Inspect, Log};
use crate::process;
use crate::table::{align, shown};

#[derive(Default, Serialize)]
struct Row {
    name: String,
    episodes: usize,
    unreachable: usize,
    /// Metres.
    mean_distance: f32,
    /// m² that can be stood on.
    area: f32,
    triangles: Option<usize>,
    doubts: Vec<String>,
    error: Option<String>,
}

pub fn run(args: Dataset) -> Result<ExitCode> {
    Log::default().start(ProgressBar::hidden());
    match args {
        Dataset::Generate(args) => generate(args)?,
        Dataset::Check(args) => check(&args)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn generate(args: Generate) -> Result<()> {
    let Generate { dir, seed, train, val, train_episodes, val_episodes, ornaments } = args;
    Recipe { seed, train, val, train_episodes, val_episodes, ornaments }.write(&dir)?;
    let root = dir.to_string_lossy();
    let flags = ["--data-root", &root, "--set", &format!("env.kwargs.dataset={}", houses::DATASET)];
    let flags = shlex::try_join(flags)?;
    Ok(writeln!(
        std::io::stdout(),
        "Wrote {train} + {val} houses. To train on them, give\n{flags}"
    )?)
}

fn check(args: &Inspect) -> Result<()> {
    let (root, mut bad_scenes) = (args.data_root.clone().unwrap_or_default(), 0);
    let count = if args.dataset.contains(SPLIT) { args.splits.len() } else { 1 };
    for name in &args.splits[..count] {
        let path = root.join(args.dataset.replace(SPLIT, name));
        let split = Split::open(path, root.join(&args.scenes_dir))?;
        let survey = |name: &str| {
            let failure = |error| Row { error: Some(format!("{error:#}")), ..Default::default() };
            Row {
                name: name.to_owned(),
                ..survey(&split, name, args.blind).unwrap_or_else(failure)
            }
        };
        let names = Vec::from_iter(split.scenes());
        let rows = Vec::from_iter(names.into_iter().progress().map(survey));
        bad_scenes += rows.iter().filter(|row| row.error.is_some()).count();
        let path = split.path.to_string_lossy();
        match args.json {
            true => process::print_json(&serde_json::json!({ "path": path, "scenes": rows }))?,
            false => std::io::stdout().write_all(describe(&path, &rows)?.as_bytes())?,
        }
    }
    ensure!(bad_scenes == 0, "{bad_scenes} scene(s) cannot be loaded");
    Ok(())
}

fn survey(split: &Split, name: &str, is_blind: bool) -> Result<Row> {
    let scene = Scene::load(split.read(name)?, None)?;
    scene.check_has_episodes()?;
    let model = (!is_blind).then(|| scene.model()).transpose();
    let model = model.context("an agent with depth needs its mesh, which `--blind` leaves out")?;
    let Scene { navmesh, episodes, unreachable, .. } = &scene;
    let distances = episodes
        .iter()
        .filter_map(|episode| task::distance(navmesh, episode.start_position, episode));
    Ok(Row {
        episodes: episodes.len(),
        unreachable: unreachable.len(),
        mean_distance: distances.sum::<f32>() / episodes.len() as f32,
        area: navmesh.polygons().map(navmesh::Polygon::area).sum(),
        triangles: model.map(Model::triangles),
        doubts: scene.doubts(),
        ..Default::default()
    })
}

fn describe(path: &str, rows: &[Row]) -> Result<String> {
    let mut page =
        "scene\tepisodes\tunreachable\tmean distance, m\tarea, m²\ttriangles\n".to_owned();
    for row in rows.iter().filter(|row| row.error.is_none()) {
        let Row { name, episodes, unreachable, mean_distance: distance, area, .. } = row;
        let triangles = row.triangles.map_or("-".into(), |count| count.to_string());
        let name = shown(name);
        writeln!(page, "{name}\t{episodes}\t{unreachable}\t{distance:.2}\t{area:.1}\t{triangles}")?;
    }
    let mut page = align(&page)?;
    for row in rows {
        for remark in row.error.iter().chain(&row.doubts) {
            writeln!(page, "{}: {}", shown(&row.name), printable(remark))?;
        }
    }
    let total = |count: fn(&Row) -> usize| HumanCount(rows.iter().map(count).sum::<usize>() as u64);
    writeln!(
        page,
        "{path}: {} scene(s), with {} episode(s) to play and {} that cannot be reached.\n",
        rows.len(),
        total(|row| row.episodes),
        total(|row| row.unreachable)
    )?;
    Ok(page)
}
