use kelpie_api::kinds::{CONFIG_MAP, NAMESPACE, POD, SECRET, SERVICE_ACCOUNT};
use kelpie_client::testing::Model;
use kelpie_client::{Change, View, Write};
use serde_json::{Value, json};

use super::*;
use crate::testing::{Subject, any, condition, erase, find, for_seeds, pick, read};

/// The model knows only the finalizers in metadata, so one there stands in for `spec.finalizers`.
fn namespace(name: &str) -> Value {
    json!({"metadata": {"name": name, "finalizers": ["example.com/model"]}, "spec": {"finalizers": ["kubernetes"]}})
}

fn empties_in_order(before: &View, change: &Change) {
    let (object, left) = (change.object(), |kind| before.objects_in(kind, "default").count());
    if change.is(&NAMESPACE) {
        let let_go = object.to_value()["spec"]["finalizers"] == json!([]);
        assert!(!let_go || left(&POD) + left(&SECRET) == 0, "it was let go with content");
    } else {
        assert_eq!(object.meta.namespace, "default");
        assert!(change.is(&POD) || left(&POD) == 0, "{object:?} went before the pods");
    }
}

#[test]
fn a_namespace_is_emptied_pods_first_and_says_what_remains() {
    for_seeds(40, |random| {
        let mut model = Model::default();
        let [doomed, _] = ["default", "other"].map(|name| model.create(&NAMESPACE, namespace(name)));
        let held = model.create(&SECRET, json!({"metadata": {"name": "held", "finalizers": ["example.com/hold"]}}));
        let mut deletion = Subject::new(Deletion::default, &model).obeying(empties_in_order);
        for _ in 0..12 {
            let metadata = json!({"generateName": "x", "namespace": pick(random, &["default", "default", "other"])});
            model.create(&pick(random, &[POD, SECRET]), json!({"metadata": metadata, "spec": {"nodeName": "a"}}));
            deletion.stumble(&mut model, random);
        }
        model.apply(&Write::delete(&doomed));
        while model.view().objects_in(&POD, "default").next().is_some() {
            deletion.stumble(&mut model, random);
            any(&POD, &model, random).filter(|pod| pod.meta.is_terminating()).inspect(|pod| erase(pod, &mut model));
        }
        deletion.converge(&mut model);
        let message = |model: &Model, kind| condition(&read(&NAMESPACE, "default", model), kind)["message"].take();
        let (content, finalizers) = ("NamespaceContentRemaining", "NamespaceFinalizersRemaining");
        assert_eq!(message(&model, content), "Some resources are remaining: secrets. has 1 resource instances");
        assert!(message(&model, finalizers).as_str().unwrap().ends_with(": example.com/hold in 1 resource instances"));

        model.merge(&held, &json!({"metadata": {"finalizers": null}}));
        deletion.converge(&mut model);
        assert_eq!(message(&model, content), "All content successfully removed");
        assert_eq!(read(&NAMESPACE, "default", &model)["spec"]["finalizers"], json!([]));
    });
}

#[test]
fn the_default_account_and_the_ca_come_back_whatever_is_done_to_them() {
    for_seeds(20, |random| {
        let mut model = Model::default();
        model.create(&NAMESPACE, namespace("default"));
        let mut defaults = Subject::new(|| Defaults { ca_pem: "PEM".to_owned() }, &model);
        for _ in 0..15 {
            defaults.stumble(&mut model, random);
            match any(&pick(random, &[SERVICE_ACCOUNT, CONFIG_MAP]), &model, random) {
                Some(object) if random.bool() => erase(&object, &mut model),
                Some(object) => model.merge(&object, &json!({"data": {"ca.crt": "other", "more": ""}})),
                None => {}
            }
        }
        defaults.converge(&mut model);
        assert!(find(&SERVICE_ACCOUNT, "default", &model).is_some());
        assert_eq!(read(&CONFIG_MAP, ROOT_CA, &model)["data"], json!({"ca.crt": "PEM"}));
    });
}
