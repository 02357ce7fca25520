//! What the learner does with an actor that does not keep to the protocol.

use tonic::Code;
use troupe_proto::v1::join_request::Message;
use troupe_proto::v1::{self as proto, PushRolloutsRequest};

use crate::sandbox::Sandbox;
use crate::synthetic::{CONFIG, Synthetic};

#[tokio::test]
async fn a_malformed_message_is_refused_with_the_reason_and_the_learner_goes_on() {
    let sandbox = Sandbox::new(CONFIG);
    let learner = sandbox.learner("");
    let address = sandbox.learner_address().address;

    fn of(request: &mut PushRolloutsRequest) -> &mut proto::Rollout {
        request.rollout.as_mut().unwrap()
    }
    type Damage = fn(&mut PushRolloutsRequest);
    let damages: [(Damage, &str); 9] = [
        (|request| request.rollout = None, "lacks its `rollout`"),
        (|request| request.credit += 99, "has no credit"),
        (|request| of(request).envs = 3, "`observation` is 16384 bytes"),
        (|request| of(request).values.truncate(4), "`values` take 4 bytes"),
        (|request| of(request).actions = vec![1; 8192].into(), "`actions` hold"),
        (|request| of(request).scene_ids = vec![0; 8192].into(), "scene is not in the run"),
        (|request| of(request).schema_digest.clear(), "`schema_digest`"),
        (
            |request| of(request).version.as_mut().unwrap().update = 7,
            "version is not what its credit",
        ),
        (|request| of(request).version.as_mut().unwrap().start = 7, "another learner's"),
    ];
    for (damage, reason) in damages {
        let mut actor = Synthetic::join(address, 64).await.unwrap();
        let mut request = actor.next_rollout().await.unwrap();
        damage(&mut request);
        for status in [actor.push(request).await.unwrap_err(), actor.refusal().await] {
            assert!(
                status.code() == Code::InvalidArgument && status.message().contains(reason),
                "{status}"
            );
        }
        learner.wait_for_log(reason);
    }
    for (message, reason) in [
        (Message::Hello(Default::default()), "second Hello"),
        (Message::Catalogue(Default::default()), "second Catalogue"),
        (Message::Ready(Default::default()), "groups are empty"),
        (
            Message::Fault(proto::Fault { message: "?".into(), scenes: vec![5], host_works: true }),
            "unknown scene",
        ),
    ] {
        let mut actor = Synthetic::join(address, 64).await.unwrap();
        actor.tell(message).await;
        assert!(actor.refusal().await.message().contains(reason), "{reason}");
    }

    assert!(sandbox.metrics().is_empty());
    let mut sound = Synthetic::join(address, 64).await.unwrap();
    let request = sound.next_rollout().await.unwrap();
    sound.push(request).await.unwrap();
    learner.wait_for_log("step 2,048");
}

#[tokio::test]
async fn a_rollout_under_an_expired_lease_is_refused() {
    let sandbox = Sandbox::new(&format!("{CONFIG}limits.lease_seconds = 2"));
    let _learner = sandbox.learner("");
    let mut actor = Synthetic::join(sandbox.learner_address().address, 64).await.unwrap();
    let request = actor.next_rollout().await.unwrap();
    assert_eq!(actor.refusal().await.code(), Code::Aborted);
    assert_eq!(actor.push(request).await.unwrap_err().code(), Code::Aborted);
}
