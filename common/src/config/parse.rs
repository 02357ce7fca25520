//! From TOML text and `--set` overrides to a checked [`Config`].

use serde::{Deserialize, Deserializer, de};
use toml::{Table, Value};

use super::{Config, DEFAULT_STEPS};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Syntax(#[from] toml::de::Error),
    #[error("`--set {0}` is not of the form KEY=VALUE, with a key like `ppo.epochs`")]
    Override(String),
    #[error("unknown key `{key}`; the nearest is `{nearest}`")]
    UnknownKey { key: String, nearest: String },
    #[error("`{key}`: {problem}")]
    Value { key: String, problem: String },
}

impl Config {
    /// Each override is `KEY=VALUE`. A value that is not valid TOML is taken as a string.
    pub fn parse(text: &str, overrides: &[String]) -> Result<Self, ConfigError> {
        let mut table: Table = text.parse()?;
        for assignment in overrides {
            apply(&mut table, assignment)
                .ok_or_else(|| ConfigError::Override(assignment.clone()))?;
        }
        check_keys(&table, "", &Config::keys())?;
        let mut config: Config =
            serde_path_to_error::deserialize(table).map_err(|error| ConfigError::Value {
                key: error.path().to_string(),
                problem: in_plain_words(error.inner().message()),
            })?;
        if config.steps.is_none() && config.seconds.is_none() {
            config.steps = Some(DEFAULT_STEPS);
        }
        if config.fleet.lockstep {
            config.ppo.max_lag = 0;
        }
        config.env.scenes = config.env.listed_names(&config.env.scenes);
        config.eval.scenes = config.env.listed_names(&config.eval.scenes);
        config.check_limits()?;
        Ok(config)
    }

    /// Every key, dotted.
    pub fn keys() -> Vec<String> {
        // JSON, unlike TOML, keeps the keys that are unset.
        let defaults = serde_json::json!(Config::default());
        let top = defaults.as_object().expect("a config is a table");
        top.iter()
            .flat_map(|(name, value)| match value.as_object() {
                Some(table) => table.keys().map(|key| format!("{name}.{key}")).collect(),
                None => vec![name.clone()],
            })
            .collect()
    }
}

/// serde names Rust's types.
fn in_plain_words(message: &str) -> String {
    let whole = "expected a whole number, 0 or more";
    let message = message.replace("expected usize", whole).replace("expected u64", whole);
    message.replace("expected f64", "expected a number")
}

fn apply(mut table: &mut Table, assignment: &str) -> Option<()> {
    let (key, text) = assignment.split_once('=')?;
    let mut names: Vec<&str> = key.split('.').map(str::trim).collect();
    let last = names.pop().filter(|name| !name.is_empty())?;
    for name in names {
        let entry = table.entry(name).or_insert_with(|| Table::new().into());
        table = entry.as_table_mut()?;
    }
    let text = text.trim();
    let value = text.parse().unwrap_or_else(|_| Value::from(text));
    table.insert(last.to_owned(), value);
    Some(())
}

fn check_keys(table: &Table, prefix: &str, known: &[String]) -> Result<(), ConfigError> {
    for (name, value) in table {
        let key = format!("{prefix}{name}");
        let section = format!("{key}.");
        let is_section = known.iter().any(|known| known.starts_with(&section));
        match value {
            // A quoted "ppo.epochs" is one name, which serde would pass over.
            _ if name.contains('.') => return Err(unknown_key(format!("{prefix}{name:?}"), known)),
            _ if known.contains(&key) => {}
            // A misspelt table is reported through its first key, which gives the better hint.
            Value::Table(inner) if is_section || !inner.is_empty() => {
                check_keys(inner, &section, known)?
            }
            _ if is_section => {
                let problem = format!(
                    "this must be a table, with keys like `{}`",
                    nearest_key(&section, known)
                );
                return Err(ConfigError::Value { key, problem });
            }
            _ => return Err(unknown_key(key, known)),
        }
    }
    Ok(())
}

fn unknown_key(key: String, known: &[String]) -> ConfigError {
    let nearest = nearest_key(&key, known).to_owned();
    ConfigError::UnknownKey { key, nearest }
}

/// The last name counts most, which finds a key that was put in the wrong table.
fn nearest_key<'a>(typed: &str, known: &'a [String]) -> &'a str {
    fn last_name(key: &str) -> &str {
        key.rsplit('.').next().unwrap_or(key)
    }
    let likeness = |key: &str| {
        4.0 * strsim::jaro_winkler(last_name(typed), last_name(key))
            + strsim::jaro_winkler(typed, key)
    };
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    nearest.expect("there are keys")
}

/// Takes `1e6` as well as `1_000_000`.
pub(super) fn whole_number<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    match Value::deserialize(input)? {
        Value::Integer(count) if count >= 0 => Ok(Some(count as u64)),
        Value::Float(count) if (0.0..1e18).contains(&count) && count.fract() == 0.0 => {
            Ok(Some(count as u64))
        }
        other => Err(de::Error::custom(format!("{other} is not a positive whole number"))),
    }
}

/// Takes `"*"` as well as `["*"]`.
pub(super) fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(input)? {
        Value::String(name) => Ok(vec![name]),
        names => Vec::deserialize(names).map_err(|error| de::Error::custom(error.message())),
    }
}
