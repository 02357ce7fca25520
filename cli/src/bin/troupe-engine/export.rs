//! `troupe export`.

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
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
    let [torchscript, onnx, manifest] =
        ["policy.pt", "policy.onnx", "manifest.json"].map(|name| folder.join(name));
    let holds_export =
        fs::read_to_string(&manifest).is_ok_and(|text| text.contains("troupe_export_format"));
    if let Some(file) =
        [&torchscript, &onnx, &manifest].into_iter().find(|file| file.exists() && !holds_export)
    {
        bail!(
            "{} is not of an earlier export, and would be overwritten: choose another `--out`",
            file.display()
        );
    }
    let export = Export::new(&checkpoint)?;
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    write_atomically(&manifest, export.manifest.as_bytes())?;
    write_atomically(&torchscript, &export.torchscript)?;
    // An earlier one must not pass for this policy's, if this has none.
    let _ = fs::remove_file(&onnx);
    write_atomically(
        &onnx,
        &export.onnx().with_context(|| format!("wrote only {}", torchscript.display()))?,
    )?;
    let [torchscript, onnx, manifest] =
        [&torchscript, &onnx, &manifest].map(|path| path.to_string_lossy());
    let step = checkpoint.counters.step;
    process::print_json(
        &json!({ "step": step, "torchscript": torchscript, "onnx": onnx, "manifest": manifest }),
    )?;
    Ok(ExitCode::SUCCESS)
}
