//! ServiceAccount tokens.

use kelpie_api::Key;
use kelpie_proto::control::WriteRequest;
use kelpie_proto::lines::Lines;

use super::*;
use crate::harness::{assert_contains, named, pod};

const BOT: &str = "system:serviceaccount:default:bot";

#[test]
fn a_token_dies_with_whatever_it_is_bound_to() {
    let cluster = Cluster::start(&["--nodes=0"]);
    cluster.create(&kinds::SERVICE_ACCOUNT, &named("bot"));
    grant(&cluster, &kinds::ROLE, "bot", BOT, &[rule(&["get", "list", "watch"], "", "configmaps")]);
    let codes = |token: &str| {
        let bot = bearer(&cluster, token);
        let by_grpc = bot.block_on(bot.client.get(&kinds::CONFIG_MAP, &Key::new("default", "any")));
        [bot.get_code(&kinds::CONFIG_MAP.path("default", "")), code_of(by_grpc)]
    };
    assert_eq!(codes("wrong"), [401; 2]);
    for (kind, object) in [
        (kinds::POD, pod("holder", json!({"serviceAccountName": "bot"}))),
        (kinds::SECRET, named("holder")),
        (kinds::NODE, named("holder")),
    ] {
        cluster.create(&kind, &object);
        let token = token(
            &cluster,
            "bot",
            json!({"boundObjectRef": {"apiVersion": "v1", "kind": kind.kind, "name": "holder"}}),
        );
        assert_eq!(codes(&token), [200; 2], "{kind}");
        cluster.delete(&kind, "holder");
        cluster.create(&kind, &object);
        assert_eq!(codes(&token), [401; 2], "{kind}");
    }

    let token = token(&cluster, "bot", json!({}));
    let watch = anonymous(&cluster).open_watch(&[subscription("configmaps", "default", "")], Some(&token)).unwrap();
    let (lines, control) = (Lines::default(), anonymous(&cluster).control());
    let write_on_one_line = || {
        let open = async |requests| {
            let mut request = tonic::Request::new(requests);
            request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
            control.clone().write_each(request).await
        };
        cluster.block_on(lines.call(0, WriteRequest::default(), open)).map(drop).map_err(|status| status.code())
    };
    assert_eq!(write_on_one_line(), Ok(()));
    cluster.delete(&kinds::SERVICE_ACCOUNT, "bot");
    cluster.create(&kinds::SERVICE_ACCOUNT, &named("bot"));
    assert_eq!(write_on_one_line(), Err(tonic::Code::Unauthenticated));
    assert_eq!((codes(&token), cluster.final_code(watch)), ([401; 2], 401));
}

#[test]
fn a_token_is_good_only_for_its_audiences() {
    let cluster = Cluster::start(&["--nodes=0"]);
    cluster.create(&kinds::SERVICE_ACCOUNT, &named("bot"));
    cluster.create(&kinds::POD, &pod("web", json!({"serviceAccountName": "bot"})));
    cluster.create(&kinds::POD, &pod("other", json!({})));
    let bound = |name: &str, uid: &str| json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid});
    let token = token(&cluster, "bot", json!({"audiences": ["vault", "mesh"], "boundObjectRef": bound("web", "")}));
    assert_eq!(bearer(&cluster, &token).get_code("/api"), 401);
    let review = |audiences: Value| {
        let review = json!({"spec": {"token": token, "audiences": audiences}});
        cluster.request(Method::POST, "/apis/authentication.k8s.io/v1/tokenreviews", &review).unwrap().body["status"]
            .take()
    };
    let status = review(json!(["vault", "other"]));
    assert_eq!(
        [&status["authenticated"], &status["audiences"], &status["user"]["username"]],
        [&json!(true), &json!(["vault"]), &json!(BOT)]
    );
    assert_eq!(status["user"]["extra"]["authentication.kubernetes.io/pod-name"], json!(["web"]));
    assert_contains(review(Value::Null)["error"].text(), &["invalid for the target audiences"]);

    let path = kinds::SERVICE_ACCOUNT.path("default", "bot") + "/token";
    for (spec, want) in [
        (json!({"expirationSeconds": 599}), 422),
        (json!({"expirationSeconds": i64::MAX}), 422),
        (json!({"boundObjectRef": bound("gone", "")}), 404),
        (json!({"boundObjectRef": bound("web", "stale")}), 409),
        (json!({"boundObjectRef": bound("other", "")}), 400),
        (json!({"boundObjectRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}), 400),
    ] {
        assert_eq!(cluster.refusal(Method::POST, &path, &json!({"spec": spec})).code, want, "{spec}");
    }
}
