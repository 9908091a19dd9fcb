//! BlueGreen and Canary, which upstream does not have.

use serde_json::json;

use crate::{Outcome, create, example, update};

const BLUE_GREEN: &str = "{type: BlueGreen, blueGreen: {activeService: web, previewService: preview}}";
const CANARY: &str = "{type: Canary, canary: {steps: [{setWeight: 20}, {pause: {}}]}}";

fn deployment(strategy: &str) -> Outcome {
    create(example("Deployment/web", &format!("spec.strategy: {strategy}")))
}

#[test]
fn a_strategy_that_cannot_work_is_refused() {
    let cases: [(&str, &[&str]); 13] = [
        (BLUE_GREEN, &[]),
        (CANARY, &[]),
        ("{type: Canary}", &[]),
        (
            "{type: Canary, canary: {steps: [{setWeight: 0}, {setWeight: 100}, {pause: {duration: 1h30m}}, {pause: {duration: 5}}]}}",
            &[],
        ),
        ("{type: BlueGreen}", &["Required .blueGreen.activeService"]),
        ("{type: BlueGreen, blueGreen: {activeService: a, previewService: a}}", &["Invalid .blueGreen.previewService"]),
        (
            "{type: BlueGreen, blueGreen: {activeService: A, scaleDownDelaySeconds: -1}}",
            &["Invalid .blueGreen.activeService", "Invalid .blueGreen.scaleDownDelaySeconds"],
        ),
        (
            "{type: Canary, canary: {steps: [{setWeight: -1}, {setWeight: 101}]}}",
            &["Invalid .canary.steps[0].setWeight", "Invalid .canary.steps[1].setWeight"],
        ),
        (
            "{type: Canary, canary: {steps: [{}, {setWeight: 1, pause: {}}]}}",
            &["Invalid .canary.steps[0]", "Invalid .canary.steps[1]"],
        ),
        ("{type: Canary, canary: {steps: [{pause: {duration: soon}}]}}", &["Invalid .canary.steps[0].pause.duration"]),
        ("{type: Canary, canary: {stableService: a, canaryService: a}}", &["Invalid .canary.canaryService"]),
        ("{type: Canary, rollingUpdate: {maxSurge: 1}}", &["Forbidden .rollingUpdate"]),
        ("{canary: {}}", &["Forbidden .canary"]),
    ];
    for (strategy, wanted) in cases {
        let faults: Vec<String> =
            deployment(strategy).faults().iter().map(|fault| fault.replace("spec.strategy", "")).collect();
        assert_eq!(faults, wanted, "{strategy}");
    }
}

#[test]
fn a_client_that_does_not_know_the_settings_keeps_them() {
    for (strategy, settings) in [(BLUE_GREEN, "blueGreen"), (CANARY, "canary")] {
        let old = deployment(strategy).valid();
        assert_eq!(update(&old, &format!("spec.strategy.{settings}: null")).valid(), old);
    }
}

#[test]
fn settings_can_still_be_emptied() {
    let new = update(&deployment(CANARY).valid(), "spec.strategy.canary: {}").valid();
    assert_eq!(new["spec"]["strategy"], json!({ "type": "Canary", "canary": {} }));
}

#[test]
fn a_change_of_type_takes_the_old_settings_with_it() {
    let rolling = deployment("{}").valid();
    let canary = update(&rolling, "spec.strategy.type: Canary, spec.strategy.canary: {stableService: a}").valid();
    assert_eq!(canary["spec"]["strategy"], json!({ "type": "Canary", "canary": { "stableService": "a" } }));
    assert_eq!(update(&canary, "spec.strategy.type: RollingUpdate").valid()["spec"], rolling["spec"]);
}
