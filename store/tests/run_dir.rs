use std::fs;
use std::path::{Path, PathBuf};

use troupe_common::config::Config;
use troupe_common::scenes::Scene;
use troupe_common::space::{Array, DType, Leaf};
use troupe_common::spaces::{SpaceTrees, Spaces};
use troupe_common::tree::Tree;
use troupe_store::{Checkpoint, Counters, Metrics, RunDir};

fn checkpoint(step: u64) -> Checkpoint {
    let choice = || Tree::Leaf(Leaf::Discrete { n: 3, start: -1 });
    let array = Array { dtype: DType::Float32, shape: vec![2, 1], data: vec![7; 8].into() };
    Checkpoint {
        config: Config::parse("env.id = 'Any-v0'\noutput.keep_checkpoints = 2", &[]).unwrap(),
        spaces: Spaces::try_from(SpaceTrees {
            has_mask: false,
            observation: choice(),
            action: choice(),
        })
        .unwrap(),
        scenes: vec![Scene { id: 0, name: "salle à manger".into(), episodes: 3 }],
        fingerprints: [("module rooms".into(), "0a1b".into())].into(),
        counters: Counters { step, seconds: 0.1 + 0.2, ..Default::default() },
        arrays: [("weights".to_owned(), array)].into(),
    }
}

fn checkpoint_path(run: &Path, step: u64) -> PathBuf {
    run.join(format!("checkpoints/step-{step:012}.safetensors"))
}

fn with_checkpoints(steps: &[u64]) -> (tempfile::TempDir, RunDir) {
    let folder = tempfile::tempdir().unwrap();
    let run = RunDir::open(folder.path()).unwrap();
    steps.iter().for_each(|&step| drop(run.save_checkpoint(&checkpoint(step)).unwrap()));
    (folder, run)
}

#[test]
fn the_newest_checkpoints_are_kept_and_read_back_whole() {
    let (folder, run) = with_checkpoints(&[]);
    assert_eq!(run.latest_checkpoint().unwrap(), None);
    let users_own = folder.path().join("checkpoints/best.safetensors");
    fs::write(&users_own, "").unwrap();
    for step in [9, 10, 11] {
        run.save_checkpoint(&checkpoint(step)).unwrap();
    }
    assert_eq!(run.latest_checkpoint().unwrap(), Some(checkpoint(11)));
    let kept = [9, 10, 11].map(|step| checkpoint_path(folder.path(), step).exists());
    assert_eq!((kept, users_own.exists()), ([false, true, true], true));
}

#[test]
fn any_damage_to_the_newest_checkpoint_leaves_the_one_before() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        Vec::clear,
        |bytes| bytes.truncate(bytes.len() - 1),
        |bytes| *bytes.last_mut().unwrap() ^= 1,
        |bytes| {
            let at = bytes.windows(6).position(|word| word == b"Any-v0").unwrap();
            bytes[at] = b'O';
        },
    ];
    for damage in damages {
        let (folder, run) = with_checkpoints(&[1, 2]);
        let path = checkpoint_path(folder.path(), 2);
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, &bytes).unwrap();
        assert_eq!(run.latest_checkpoint().unwrap(), Some(checkpoint(1)));
        assert_eq!(fs::read(path.with_extension("damaged")).unwrap(), bytes);
    }
}

#[test]
fn a_run_with_no_usable_checkpoint_is_never_started_afresh() {
    let (folder, run) = with_checkpoints(&[1]);
    run.open_metrics(&Counters::default()).unwrap().append(&Metrics::default()).unwrap();
    let path = checkpoint_path(folder.path(), 1);
    fs::write(&path, "junk").unwrap();
    assert!(run.latest_checkpoint().unwrap_err().to_string().contains("is damaged"));
    fs::remove_file(&path).unwrap();
    assert!(run.latest_checkpoint().unwrap_err().to_string().contains("no checkpoint"));
}

#[test]
fn metrics_written_after_the_checkpoint_are_dropped_on_resuming() {
    let (folder, run) = with_checkpoints(&[]);
    let path = folder.path().join("metrics.jsonl");
    let kept = "{\"update\":1}\n{\"update\":2}\n";
    for tail in ["", "{\"update\":3}\n{\"update\":4}\n", "{\"upd"] {
        fs::write(&path, format!("{kept}{tail}")).unwrap();
        run.open_metrics(&Counters { update: 2, ..Default::default() }).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), kept);
    }
}

#[test]
fn a_directory_that_is_locked_foreign_or_too_new_is_refused() {
    let (folder, run) = with_checkpoints(&[]);
    let refusal = || RunDir::open(folder.path()).err().unwrap().to_string();
    assert!(refusal().contains("is locked"));
    drop(run);
    drop(RunDir::open(folder.path()).unwrap());

    let marker = folder.path().join("troupe-format");
    fs::write(&marker, "99\n").unwrap();
    assert!(refusal().contains("has format 99"));
    fs::remove_file(marker).unwrap();
    fs::write(folder.path().join("config.toml"), "someone else's").unwrap();
    assert!(refusal().contains("config.toml is not part of a Troupe run"));
}
