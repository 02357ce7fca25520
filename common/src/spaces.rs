//! An env's spaces, and the inputs that a network makes of them.

use serde::{Deserialize, Serialize};

use crate::action::ActionLayout;
use crate::config::NetworkConfig;
use crate::feature::{Domain, Feature, Function};
use crate::nearest;
use crate::schema::{Schema, SchemaError};
use crate::space::{DType, Leaf};
use crate::tree::Tree;

/// [`Spaces`] as an env reports them, before any check.
#[derive(Serialize, Deserialize)]
pub struct SpaceTrees {
    pub observation: Tree<Leaf>,
    pub action: Tree<Leaf>,
    /// Whether it says at each step which options are allowed.
    pub has_mask: bool,
}

/// What an input is. Inputs come in this order, and the env gives those up to the mask.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// A leaf of the observation, with the function that the config gives it.
    Observed(Option<(Function, Domain)>),
    Mask,
    /// With its place among the action's leaves.
    PreviousAction(usize),
    PreviousReward,
    /// Where this is true, there is no previous step.
    IsFirst,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "SpaceTrees", into = "SpaceTrees")]
pub struct Spaces {
    observation: Schema,
    roles: Vec<Role>,
    action: Schema,
    layout: ActionLayout,
}

impl TryFrom<SpaceTrees> for Spaces {
    type Error = SchemaError;

    fn try_from(trees: SpaceTrees) -> Result<Self, SchemaError> {
        let observation = Schema::new("observation", trees.observation)?;
        let action = Schema::new("action", trees.action)?;
        let roles = vec![Role::Observed(None); observation.leaves().len()];
        let mut spaces = Self { layout: ActionLayout::new(&action)?, observation, roles, action };
        if trees.has_mask {
            let options = spaces.layout.options();
            if options == 0 {
                return Err(SchemaError::Unfit("the env gives an action mask, but has no discrete actions: set `env.action_mask` to \"none\"".into()));
            }
            spaces.append("action_mask", plain(DType::Bool, vec![options]), Role::Mask);
        }
        Ok(spaces)
    }
}

impl From<Spaces> for SpaceTrees {
    fn from(spaces: Spaces) -> Self {
        let [observation, action] =
            [&spaces.observation, &spaces.action].map(|schema| schema.tree().clone());
        Self { observation, action, has_mask: spaces.place_of(&Role::Mask).is_some() }
    }
}

impl Spaces {
    /// With the inputs and the functions that `network` asks for, in place of any that it has.
    pub fn for_network(&self, network: &NetworkConfig) -> Result<Self, SchemaError> {
        let mut spaces = Self::try_from(SpaceTrees::from(self.clone()))?;
        for Feature { path, function } in &network.features {
            let unfit = |problem: String| {
                SchemaError::Unfit(format!("`network.features`: `{path}`: {problem}"))
            };
            let place = spaces.find("network.features", path)?;
            let (_, leaf) = &spaces.observation.leaves()[place];
            function.check_input(leaf.dtype(), leaf.size()).map_err(unfit)?;
            let role = Role::Observed(Some((function.clone(), function.domain().map_err(unfit)?)));
            if std::mem::replace(&mut spaces.roles[place], role) != Role::Observed(None) {
                return Err(unfit("it is there twice".into()));
            }
        }
        if network.previous_action {
            for (place, (path, leaf)) in self.action.leaves().iter().enumerate() {
                spaces.append(
                    &format!("previous_{path}"),
                    leaf.clone(),
                    Role::PreviousAction(place),
                );
            }
        }
        if network.previous_reward {
            spaces.append(
                "previous_reward",
                plain(DType::Float32, Vec::new()),
                Role::PreviousReward,
            );
        }
        if network.previous_action || network.previous_reward {
            spaces.append("is_first", plain(DType::Bool, Vec::new()), Role::IsFirst);
        }
        Ok(spaces)
    }

    /// Its leaves are all of a network's inputs, and its tree only the env's observation.
    pub fn observation(&self) -> &Schema {
        &self.observation
    }

    /// For each input.
    pub fn roles(&self) -> &[Role] {
        &self.roles
    }

    pub fn place_of(&self, role: &Role) -> Option<usize> {
        self.roles.iter().position(|other| other == role)
    }

    /// The place of the observation's leaf that `key` of the config names.
    pub fn find(&self, key: &str, path: &str) -> Result<usize, SchemaError> {
        let inputs = self.observation.leaves().iter().zip(&self.roles);
        let mut paths = inputs
            .filter(|(_, role)| matches!(role, Role::Observed(_)))
            .map(|((path, _), _)| path.as_str());
        let nearest = nearest(path, paths.clone()).expect("a schema has leaves");
        paths.position(|known| known == path).ok_or_else(|| {
            SchemaError::Unfit(format!(
                "`{key}`: the observation has no leaf `{path}`; the nearest is `{nearest}`"
            ))
        })
    }

    pub fn action(&self) -> &Schema {
        &self.action
    }

    pub fn layout(&self) -> &ActionLayout {
        &self.layout
    }

    /// As [`Leaf::find_invalid`] for one input, with any value that its function has no answer for.
    pub fn find_invalid(&self, input: usize, data: &[u8]) -> Option<String> {
        let (_, leaf) = &self.observation.leaves()[input];
        leaf.find_invalid(data).or_else(|| match &self.roles[input] {
            Role::Observed(Some((_, domain))) => domain.find_outside(leaf.dtype(), data),
            Role::Mask => {
                (data.chunks_exact(leaf.bytes()).any(|row| row.iter().all(|&is| is == 0)))
                    .then(|| "a mask that allows nothing".into())
            }
            _ => None,
        })
    }

    pub fn check_same(&self, other: &Spaces) -> Result<(), SchemaError> {
        self.observation.check_same(&other.observation)?;
        self.action.check_same(&other.action)
    }

    fn append(&mut self, path: &str, leaf: Leaf, role: Role) {
        self.observation.append(path.to_owned(), leaf);
        self.roles.push(role);
    }
}

fn plain(dtype: DType, shape: Vec<usize>) -> Leaf {
    Leaf::Box { dtype, shape, low: None, high: None }
}
