//! `TROUPE_TEST_DEVICE` chooses where these run.

mod reference;
mod steadiness;
mod updates;

use std::sync::LazyLock;

/// Every test must read this before it touches libtorch.
static DEVICE: LazyLock<tch::Device> = LazyLock::new(|| {
    let choice = std::env::var("TROUPE_TEST_DEVICE").unwrap_or("cpu".into());
    troupe_policy::runtime::select_device(choice.parse().unwrap()).unwrap()
});
