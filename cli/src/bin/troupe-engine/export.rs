//! `troupe export`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use serde_json::json;
use troupe_cli::{args, process};
use troupe_export::Export;
use troupe_policy::runtime;
use troupe_store::{RunDir, write_atomically};

use crate::playing;

pub fn run(args: args::Export) -> Result<ExitCode> {
    args.log.start(ProgressBar::hidden());
    runtime::configure(1);
    let checkpoint = playing::load(&args.stored)?;
    let folder = (args.out.or_else(|| Some(RunDir::around(&args.stored.dir)?.join("export"))))
        .context("this checkpoint is not in a run directory, so give `--out`")?;
    let export = Export::new(&checkpoint)?;
    let files = [
        ("torchscript", "policy.pt", &export.torchscript[..]),
        ("onnx", "policy.onnx", &export.onnx()?),
        ("manifest", "manifest.json", export.manifest.as_bytes()),
    ];
    std::fs::create_dir_all(&folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;
    let mut result = json!({ "step": checkpoint.counters.step });
    for (key, name, contents) in files {
        write_atomically(&folder.join(name), contents)?;
        result[key] = folder.join(name).to_string_lossy().into();
    }
    process::print_json(&result)?;
    Ok(ExitCode::SUCCESS)
}
