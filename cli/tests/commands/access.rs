//! Tokens and TLS.

use std::fs;

use tonic::{Code, Request};
use troupe_proto::v1::WatchWeightsRequest;
use troupe_proto::v1::training_client::TrainingClient;

use crate::proxy::Proxy;
use crate::sandbox::Sandbox;
use crate::synthetic::{connect, is_serving};

const FULL: &str = "full-0123456789abcdef";
const READ: &str = "read-0123456789abcdef";

/// Its env's module leaves a file behind on being imported.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new("steps = 4096\nenv.factory = 'marked:Steady'");
    let module =
        "import os\nfrom tasks import Steady\nopen('imported', 'w').write(repr(os.environ))";
    let saved_on_windows = format!("\u{feff}{FULL}\r\n");
    for (name, text) in [
        ("marked.py", module),
        ("full", &saved_on_windows),
        ("read", READ),
        ("wrong", "wrong-0123456789abcdef"),
        ("short", "abc"),
    ] {
        fs::write(sandbox.path(name), text).unwrap();
    }
    sandbox
}

#[test]
fn only_the_full_token_joins_and_it_is_written_nowhere() {
    let sandbox = sandbox();
    let mut learner = sandbox.learner("--token-file full --read-token-file read");
    sandbox.actor("").fails_with("its token is missing or wrong");
    sandbox.actor("--token-file read").fails_with("the read-only one");
    sandbox.actor("--token-file wrong").fails_with("does not know this token");
    assert!(!sandbox.path("imported").exists());

    let line = format!("troupe-actor --learner {}", sandbox.learner_address().address);
    let mut actor = sandbox.start_with(&line, &[("TROUPE_TOKEN", FULL)]);
    let mut texts =
        vec![learner.succeeds().to_string(), learner.log(), actor.exits_with(Some(0)).log()];
    let stored =
        ["run", "run/checkpoints"].map(|folder| fs::read_dir(sandbox.path(folder)).unwrap());
    let files = stored
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file());
    for path in files.chain([sandbox.path("imported")]) {
        texts.push(String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned());
    }
    assert!(texts.len() > 7 && texts.iter().all(|text| !text.contains("0123456789abcdef")));
}

#[tokio::test]
async fn every_training_call_needs_the_full_token_and_health_needs_none() {
    let sandbox = sandbox();
    let _learner = sandbox.learner("--token-file full --read-token-file read");
    let channel = connect(sandbox.learner_address().address).await.unwrap();
    assert!(is_serving(channel.clone()).await);
    for (token, code) in [
        ("", Code::Unauthenticated),
        (&FULL[1..], Code::Unauthenticated),
        (READ, Code::PermissionDenied),
    ] {
        let mut client =
            TrainingClient::with_interceptor(channel.clone(), |mut request: Request<()>| {
                request
                    .metadata_mut()
                    .insert("authorization", format!("Bearer {token}").trim().parse().unwrap());
                Ok(request)
            });
        let refusals = [
            client.join(tokio_stream::empty()).await.unwrap_err(),
            client.push_rollouts(tokio_stream::empty()).await.unwrap_err(),
            client.watch_weights(WatchWeightsRequest { lease: 1 }).await.unwrap_err(),
        ];
        assert!(refusals.iter().all(|status| status.code() == code), "{refusals:?}");
    }
}

#[test]
fn an_actor_with_a_token_imports_nothing_for_a_learner_without_it() {
    let sandbox = sandbox();
    let learner = sandbox.learner("");
    sandbox.actor("--token-file full").fails_with("cannot trust the learner");
    assert!(!sandbox.path("imported").exists() && !learner.log().contains("joined"));
}

#[test]
fn unsafe_or_unusable_settings_are_refused() {
    let sandbox = sandbox();
    for (flags, message) in [
        ("--listen 0.0.0.0:0", "needs a token"),
        ("--token-file short", "16 to 1024"),
        ("--token-file nowhere", "cannot read the token file nowhere"),
        ("--read-token-file read", "needs a full token"),
        ("--token-file read --read-token-file read", "must differ"),
        (
            "--listen 127.0.0.1:0 --tls-cert read --tls-key read",
            "not a PEM certificate and its key",
        ),
    ] {
        sandbox
            .start(&format!("troupe-learner task.toml --run-dir run {flags}"))
            .fails_with(message);
    }
    sandbox.train("--token-file full").succeeds();
}

#[test]
fn tls_hides_the_traffic_and_proves_the_learner() {
    let sandbox = sandbox();
    for name in ["ours", "theirs"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(sandbox.path(&format!("{name}.pem")), made.cert.pem()).unwrap();
        fs::write(sandbox.path(&format!("{name}.key")), made.signing_key.serialize_pem()).unwrap();
    }
    let plain = Proxy::new(&sandbox);
    let mut learner = sandbox.learner("--set steps=2048");
    sandbox.actor_at(plain.address, "--tls-ca ours.pem").fails_with("TLS failed");
    sandbox.actor_at(plain.address, "").exits_with(Some(0));
    learner.succeeds();
    fs::remove_file(sandbox.path("imported")).unwrap();

    let mut learner = sandbox.learner("--token-file full --tls-cert ours.pem --tls-key ours.key");
    sandbox.actor("--token-file full --tls-ca theirs.pem").fails_with("TLS failed");
    sandbox.actor("--token-file full --give-up-after 1").fails_with("--tls-ca");
    sandbox.actor("--token-file wrong --tls-ca ours.pem").fails_with("missing or wrong");
    assert!(!sandbox.path("imported").exists());
    let secured = Proxy::new(&sandbox);
    sandbox.actor_at(secured.address, "--token-file full --tls-ca ours.pem").exits_with(Some(0));
    assert_eq!(learner.succeeds()["step"], 4096);
    assert!(plain.has_seen("marked:Steady") && !secured.has_seen("marked:Steady"));
}
