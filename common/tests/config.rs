use troupe_common::config::{Config, DEFAULT_STEPS, DeviceChoice, Memory};

const SHORTEST: &str = "[env]\nid = \"CartPole-v1\"\n";

fn with(overrides: &[&str]) -> Result<Config, String> {
    let overrides: Vec<_> = overrides.iter().map(|&text| text.to_owned()).collect();
    Config::parse(SHORTEST, &overrides).map_err(|error| error.to_string())
}

#[test]
fn a_config_needs_only_an_env_and_always_has_a_budget() {
    assert_eq!(with(&[]).unwrap().steps, Some(DEFAULT_STEPS));
    assert_eq!(with(&["seconds=5"]).unwrap().steps, None);
}

#[test]
fn overrides_take_toml_or_bare_words() {
    let overrides = [
        "steps=1e6",
        "device=cuda:1",
        "network.memory = none",
        "network.mlp=[8, 4]",
        "env.kwargs.a.b=x=y",
    ];
    let config = with(&overrides).unwrap();
    assert_eq!(config.steps, Some(1_000_000));
    assert_eq!(config.device, DeviceChoice::Cuda(1));
    assert_eq!(config.network.memory, Memory::None);
    assert_eq!(config.network.mlp, [8, 4]);
    assert_eq!(config.env.kwargs["a"]["b"].as_str(), Some("x=y"));
}

#[test]
fn a_resolved_config_reads_back_unchanged() {
    let wrappers = r#"env.wrappers=[{ id = "m:W", kwargs = { limit = inf, name = "é \"q\"" } }]"#;
    let config = with(&[wrappers, "seconds=3", "fleet.actors=2", "ppo.gamma=1"]).unwrap();
    assert_eq!(Config::parse(&config.to_toml(), &[]).unwrap(), config);
}

#[test]
fn a_file_saved_on_windows_reads_as_a_clean_one() {
    let saved = format!("\u{feff}{}", SHORTEST.replace('\n', "\r\n"));
    assert_eq!(Config::parse(&saved, &[]).unwrap(), with(&[]).unwrap());
}

#[test]
fn each_mistake_is_named() {
    for (assignment, expected) in [
        (
            "ppo.learning_rat=1",
            "unknown key `ppo.learning_rat`; the nearest is `ppo.learning_rate`",
        ),
        ("gamma=0.9", "the nearest is `ppo.gamma`"),
        ("netwrok.hidden=3", "the nearest is `network.hidden`"),
        ("step=3", "the nearest is `steps`"),
        ("ppo=3", "`ppo`: this must be a table"),
        ("steps", "not of the form KEY=VALUE"),
        ("steps=0", "`steps`: 0 is not between 1 and"),
        ("steps=1.5", "`steps`: 1.5 is not a positive whole number"),
        ("seconds=nan", "`seconds`: NaN is not between"),
        ("seed=-1", "`seed`: invalid value"),
        ("ppo.gamma=1.5", "`ppo.gamma`: 1.5 is not between 0 and 1"),
        ("ppo.epochs=many", "`ppo.epochs`: invalid type"),
        ("ppo.batch=2", "is not between 1 and `ppo.batch`, which is 2"),
        ("network.memory=rnn", "expected one of `gru`, `lstm`, `none`"),
        ("device=gpu", "use auto, cpu or cuda:N"),
        ("fleet.actors=65", "`fleet.envs`: 64 does not give each of 65"),
        ("env.factory=a:b", "exactly one of `env.id`"),
        ("env.scenes=*", "only an `env.factory`"),
        ("env.wrappers=[{id='Plain'}]", "\"Plain\" is not of the form module:name"),
        ("env.wrappers=[{id='m:W', size=3}]", "unknown field `size`"),
    ] {
        let error = with(&[assignment]).unwrap_err();
        assert!(error.contains(expected), "{assignment}: {error}");
    }
}

#[test]
fn a_quoted_dotted_key_is_not_silently_ignored() {
    let error = Config::parse(&format!("\"ppo.epochs\" = 2\n{SHORTEST}"), &[]).unwrap_err();
    assert!(error.to_string().contains("unknown key `\"ppo.epochs\"`"), "{error}");
}

#[test]
fn only_the_env_and_the_network_are_fixed_for_a_run() {
    let overrides =
        ["env.kwargs.size=9", "env.path=/elsewhere", "network.hidden=7", "ppo.clip=0.1", "steps=5"];
    let changes = with(&overrides).unwrap().changes_since(&with(&[]).unwrap());
    let verdicts: Vec<_> =
        changes.iter().map(|change| (change.key.as_str(), change.is_incompatible())).collect();
    let expected = [
        ("env.kwargs.size", true),
        ("env.path", false),
        ("network.hidden", true),
        ("ppo.clip", false),
        ("steps", false),
    ];
    assert_eq!(verdicts, expected);
    assert_eq!(changes[0].to_string(), "`env.kwargs.size` from unset to 9");
}

#[test]
fn the_manual_lists_every_key() {
    let manual = include_str!("../../docs/configuration.md");
    for key in Config::keys() {
        assert!(manual.contains(&format!("| `{key}` |")), "{key}");
    }
}
