//! `Act` against the actor's own code, and under too many callers. `python/tests` has the rest.

use std::rc::Rc;

use bytes::Bytes;
use tch::Device;
use tonic::Code;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;
use troupe_actor::collector::Collector;
use troupe_actor::envs::{Setup, Shard, Sizes, Source};
use troupe_actor::policies::{Behaviour, Snapshot};
use troupe_common::rollout::Rollout;
use troupe_common::schema::Schema;
use troupe_policy::Policy;
use troupe_proto::v1::query_client::QueryClient;
use troupe_proto::v1::{ActRequest, ActResponse, Array};
use troupe_store::{Checkpoint, RunDir};

use crate::sandbox::Sandbox;
use crate::synthetic::connect;

pub fn request(schema: &Schema, leaves: &[Bytes], rows: usize, state: Option<Array>) -> ActRequest {
    let arrays = schema.leaves().iter().zip(leaves).map(|((path, leaf), data)| {
        let shape = [rows].iter().chain(leaf.shape()).map(|&size| size as u64).collect();
        (
            path.clone(),
            Array { dtype: leaf.dtype().name(), shape, data: data.clone(), values: vec![] },
        )
    });
    ActRequest { observations: arrays.collect(), state, ..Default::default() }
}

/// The policy as an actor holds it.
pub fn snapshot(saved: &Checkpoint) -> Rc<Snapshot> {
    let (network, spaces) = (saved.config.network.clone(), saved.spaces.clone());
    let policy = Policy::new(&network, &spaces, Device::Cpu).unwrap();
    policy.parameters().load(&saved.policy_arrays()).unwrap();
    Snapshot::new(Default::default(), policy)
}

fn collect(saved: &Checkpoint, snapshot: Rc<Snapshot>, steps: usize) -> Rollout {
    let setup = Setup {
        env: saved.config.env.clone(),
        network: saved.config.network.clone(),
        is_foreground: false,
        python: Some(env!("TROUPE_VENV_PYTHON").into()),
        data_root: None,
        workers: 1,
        devices: Vec::new(),
        sizes: Sizes { envs: 1, max_group: 1, min_groups: 1 },
        order: saved.config.fleet.scene_order,
        limits: saved.config.limits,
        vector_size: None,
        may_grow: false,
        renders: false,
        later_split: None,
    };
    let source = Source::of(&setup).unwrap();
    let shard = Shard::start(setup, source, &Default::default()).unwrap();
    let mut collector = Collector::new(shard, Default::default());
    collector.build(&Default::default()).unwrap();
    collector.start(0, Behaviour::Sampled(snapshot), steps);
    std::iter::repeat_with(|| collector.advance().unwrap()).flatten().next().unwrap().1
}

async fn assert_act_agrees_with_the_actor(config: &str, steps: usize) {
    let sandbox = Sandbox::new(config);
    sandbox.train("").succeeds();
    let saved = RunDir::peek(&sandbox.path("run")).unwrap();
    let snapshot = snapshot(&saved);
    let rollout = collect(&saved, snapshot.clone(), steps);
    assert!(!rollout.episodes.is_empty());
    let (_server, address) = sandbox.serve();
    let mut client = QueryClient::new(connect(address).await.unwrap());

    let (mut actors_state, mut state, mut chosen) = (snapshot.zero_state(1), None, Vec::new());
    for (t, mask) in rollout.mask().into_iter().enumerate() {
        let row = |leaf: &Bytes| leaf.slice_ref(leaf.chunks(leaf.len() / steps).nth(t).unwrap());
        let leaves: Vec<_> = rollout.observations.iter().map(row).collect();
        let step = snapshot.step(&leaves, &actors_state, &[mask]);
        let request = request(saved.spaces.observation(), &leaves, 1, state.filter(|_| mask));
        let reply = client.act(request).await.unwrap().into_inner();

        let greedy = step.distribution.argmax(1, false).int64_value(&[0]);
        assert_eq!(reply.actions["action"].data, greedy.to_le_bytes()[..]);
        assert!((reply.values[0] - rollout.values[t]).abs() < 1e-4, "step {t}");
        chosen.push(greedy);
        (actors_state, state) = (step.state, reply.state);
    }
    assert!(chosen.contains(&0) && chosen.contains(&1));
}

#[tokio::test]
async fn act_agrees_with_the_actor_on_vectors() {
    let config = "steps = 50000\nenv.id = 'CartPole-v1'\n\
                  network = { memory = 'lstm', layers = 2, normalize_observations = true }";
    assert_act_agrees_with_the_actor(config, 600).await;
}

#[tokio::test]
async fn act_agrees_with_the_actor_on_a_dict_with_an_image() {
    let config = "steps = 6000\nenv.factory = 'tasks:Glimpses'\nnetwork.cnn_features = 32\n\
                  ppo = { rollout = 4, learning_rate = 5e-4, gamma = 0.5 }";
    assert_act_agrees_with_the_actor(config, 40).await;
}

#[tokio::test]
async fn too_many_callers_are_turned_away_and_the_rest_answered() {
    let sandbox = Sandbox::new(
        "steps = 1\nenv.id = 'troupe:CartPole'\nnetwork = { mlp = [1024, 1024], memory = 'none' }\nppo.epochs = 1",
    );
    sandbox.train("").succeeds();
    let spaces = RunDir::peek(&sandbox.path("run")).unwrap().spaces;
    let (_server, address) = sandbox.serve();
    let client = QueryClient::new(connect(address).await.unwrap());
    let call = |mut client: QueryClient<Channel>, rows: usize| {
        let request = request(spaces.observation(), &[vec![0; 16 * rows].into()], rows, None);
        tokio::spawn(async move { client.act(request).await.map(drop).map_err(|s| s.code()) })
    };
    call(client.clone(), 1).await.unwrap().unwrap();
    let mut results = Vec::new();
    for call in Vec::from_iter((0..500).map(|_| call(client.clone(), 256))) {
        results.push(call.await.unwrap());
    }
    let count = |result| results.iter().filter(|&&other| other == result).count();
    let (answered, refused) = (count(Ok(())), count(Err(Code::ResourceExhausted)));
    assert!(answered >= 256 && refused > 0 && answered + refused == 500, "{answered} {refused}");
    call(client, 1).await.unwrap().unwrap();
}

#[tokio::test]
async fn neither_bloated_requests_nor_unread_answers_take_much_memory() {
    let sandbox = Sandbox::new(
        "steps = 1\nenv.id = 'troupe:CartPole'\nnetwork = { mlp = [1], hidden = 8, layers = 32 }",
    );
    sandbox.train("--set ppo.epochs=1").succeeds();
    let spaces = RunDir::peek(&sandbox.path("run")).unwrap().spaces;
    let (server, address) = sandbox.serve();
    let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
    let mut client = QueryClient::new(endpoint.connect().await.unwrap());
    let before = server.memory_bytes("VmHWM");
    let state = Some(Array { shape: vec![1; 20 << 20], ..Default::default() });
    let refusal = client.act(ActRequest { state, ..Default::default() }).await.unwrap_err();
    assert_eq!(refusal.code(), Code::InvalidArgument);
    assert!(server.memory_bytes("VmHWM") < before + (100 << 20));

    // Each answer takes 16 MiB. Asking for it as a stream leaves it unread.
    let large = request(spaces.observation(), &[vec![0; 16 << 14].into()], 1 << 14, None);
    let mut deaf = Grpc::new(endpoint.initial_stream_window_size(1024).connect().await.unwrap());
    let mut unread = Vec::new();
    let refusal = loop {
        deaf.ready().await.unwrap();
        let (path, codec) =
            ("/troupe.v1.Query/Act".parse().unwrap(), ProstCodec::<_, ActResponse>::default());
        match deaf.server_streaming(tonic::Request::new(large.clone()), path, codec).await {
            Ok(answer) if unread.len() < 32 => unread.push(answer),
            other => break other.unwrap_err(),
        }
    };
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    drop(unread);
    while client
        .act(large.clone())
        .await
        .is_err_and(|status| status.code() == Code::ResourceExhausted)
    {}
}
