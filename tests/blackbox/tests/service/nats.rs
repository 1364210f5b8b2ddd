//! Reaching NATS, and doing without it.

use tonic::Code;
use toolfan_blackbox::*;
use toolfan_client::Worker;

use crate::cluster::cluster;

async fn assert_connected(service: &Service) {
    let _worker = service.worker([echo(write("save"))]).await;
    assert_eq!(
        service.caller().await.execute(turn(["save"]).key("k")).await.outcomes(),
        [Succeeded]
    );
}

/// A replica with this setup says why it cannot join, whether or not it keeps trying.
async fn assert_kept_out(setup: Setup, nats: &Nats, reason: &str) {
    let process = setup.clone().flags(&format!("--nats {}", nats.urls())).spawn();
    until(async || process.log().to_lowercase().contains(reason)).await;
    assert!(!process.log().contains("SECRET"));
}

#[tokio::test]
async fn during_an_outage_a_replica_serves_what_it_can_alone() {
    let mut service = cluster("").await;
    let near = Worker::new("near").tools([echo(read("look")), echo(write("save"))]);
    let _near = near.start(service.front.server()).await.unwrap();
    let mut far = service.raw_worker([write("far")]).await;
    let caller = service.caller().await;
    let recorded = caller.execute(turn(["save"]).key("before")).await;
    let crossing = caller.stream(turn(["far"])).await;
    far.call().await;

    service.nats.as_mut().unwrap().kill().await.unwrap();
    for request in [turn(["save"]).key("during"), turn(["look", "save"])] {
        assert_refused(&caller.refusal(request).await, Code::Unavailable, "record");
    }
    for request in [turn(["look", "look"]), turn(["look", "look"]).key("reads")] {
        assert_eq!(caller.execute(request).await.outcomes(), [Succeeded; 2]);
    }
    assert_eq!(service.front.admin_status("/readyz").await, 200);
    assert!(crossing.result().await.results[0].may_have_taken_effect);

    service.nats.as_mut().unwrap().restart().await.unwrap();
    until(async || caller.try_execute(turn(["save"]).key("during")).await.is_ok()).await;
    assert_eq!(caller.execute(turn(["save"]).key("before")).await.turn_id, recorded.turn_id);
    let (again, _) = tokio::join!(caller.execute(turn(["far"])), far.serve("reached"));
    assert_eq!(again.texts(), ["reached"]);
}

#[tokio::test]
async fn a_write_that_cannot_be_claimed_does_not_start_and_is_in_doubt_until_nats_is_back() {
    let mut service = cluster("").await;
    let ((save, mut saves), (book, bookings)) = (gated(write("save")), counted(write("book")));
    let _near =
        Worker::new("near").tools([save, book]).start(service.front.server()).await.unwrap();
    let (caller, request) = (service.caller().await, turn(["save", "book"]).key("k"));
    let running = caller.stream(request.clone().turn_timeout(4 * BRIEF)).await;
    let first = saves.next().await;
    service.nats.as_mut().unwrap().kill().await.unwrap();
    first.finish("saved");
    let [saved, unclaimed] = running.result().await.results.try_into().unwrap();
    assert!(saved.text() == "saved" || saved.may_have_taken_effect, "{saved:?}");
    assert_in_doubt(&unclaimed);
    assert_eq!(bookings.count(), 0);

    service.nats.as_mut().unwrap().restart().await.unwrap();
    let mut definite = None;
    until(async || {
        let repeat = caller.try_execute(request.clone()).await.ok();
        definite = repeat.map(|mut repeat| repeat.results.remove(1));
        definite.as_ref().is_some_and(|booking| !booking.may_have_taken_effect)
    })
    .await;
    match (definite.unwrap(), bookings.count()) {
        (booking, 0) => assert_says(booking.text(), "Not executed"),
        (booking, runs) => assert_eq!((booking.outcome(), runs), (Succeeded, 1)),
    }
    assert!(saves.is_empty());
}

#[tokio::test]
async fn a_replica_that_starts_during_an_outage_joins_when_it_ends() {
    let mut nats = start_nats("").await;
    nats.kill().await.unwrap();
    let replica = setup("").replica_on(&nats).await;
    let _worker =
        Worker::new("near").tool(echo(write("save"))).start(replica.server()).await.unwrap();
    let caller = replica.caller().await;
    assert_refused(&caller.refusal(turn(["save"])).await, Code::Unavailable, "record");
    nats.restart().await.unwrap();
    let peer = setup("").replica_on(&nats).await;
    until(async || peer.caller().await.tool_names().await == ["save"]).await;
    until(async || caller.try_execute(turn(["save"]).key("k")).await.is_ok()).await;
}

#[tokio::test]
async fn a_token_or_a_password_lets_replicas_in() {
    for (authorization, flags) in [
        ("token: SECRET-right", ""),
        ("user: toolfan, password: SECRET-right", "--nats-user toolfan"),
    ] {
        let nats = start_nats(&format!("authorization {{ {authorization} }}")).await;
        let with_secret = |secret| {
            let setup = setup(flags).flags("--nats-token-file secret");
            setup.write("secret", secret);
            setup
        };
        assert_kept_out(with_secret("SECRET-wrong\n"), &nats, "authorization").await;
        assert_connected(&with_secret("SECRET-right\n").cluster(nats).await).await;
    }
}

#[tokio::test]
async fn replicas_and_nats_check_each_others_certificates() {
    let files = setup("--nats-cert-file replica.pem --nats-key-file replica.key");
    let authority = Authority::create(&files, "ca");
    authority.issue(&files, "nats");
    authority.issue(&files, "replica");
    Authority::create(&files, "other");
    let [certificate, key, ca] = ["nats.pem", "nats.key", "ca.pem"].map(|name| files.path(name));
    let paths = format!("cert_file: {certificate:?}, key_file: {key:?}, ca_file: {ca:?}");
    let nats = start_nats(&format!("tls {{ {paths}, verify: true }}")).await;
    assert_kept_out(files.clone().flags("--nats-ca-file other.pem"), &nats, "certificate").await;
    assert_connected(&files.flags("--nats-ca-file ca.pem").cluster(nats).await).await;
}

#[tokio::test]
async fn a_password_in_the_url_is_percent_decoded() {
    let nats = start_nats(r#"authorization { user: "tool@fan", password: "p@ss/w:rd%" }"#).await;
    let url = format!("nats://tool%40fan:p%40ss%2Fw%3Ard%25@{}", nats.address(0));
    let front = setup("").replica_at(&url).await;
    assert_connected(&Service { front, back: None, nats: Some(nats) }).await;
}

#[tokio::test]
async fn a_lone_leaf_node_keeps_the_record() {
    let leaf = NatsSetup { topology: Topology::Leaf, ..nats_setup() }.start().await.unwrap();
    assert_connected(&setup("").cluster(leaf).await).await;
}
