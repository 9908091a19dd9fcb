//! Seeded trials of a controller that sees late, and crashes after any write.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kelpie_api::{Key, Kind};
use kelpie_client::testing::{Driver, Model, Step, settle};
use kelpie_client::{Change, Controller, Object, View, Write};
use serde_json::Value;

/// Runs a trial for each of the first `count` seeds, or for as many as `KELPIE_TEST_SEEDS` says.
pub fn for_seeds(count: u64, trial: impl Fn(&mut Rng)) {
    struct Seed(u64);
    impl Drop for Seed {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("failed with seed {}", self.0);
            }
        }
    }
    let count = std::env::var("KELPIE_TEST_SEEDS").map_or(count, |count| count.parse().unwrap());
    (0..count).map(Seed).for_each(|seed| trial(&mut Rng::with_seed(seed.0)));
}

/// Judges one change that the controller made, given the true state just before it.
type Rule = fn(&View, &Change);

pub struct Subject<C: Controller> {
    pub driver: Driver<C>,
    make: fn() -> C,
    rule: Rule,
}

impl<C: Controller> Subject<C> {
    pub fn new(make: fn() -> C, model: &Model) -> Self {
        Self { driver: Driver::new(make(), model), make, rule: |_, _| {} }
    }

    pub fn obeying(self, rule: Rule) -> Self {
        Self { rule, ..self }
    }

    pub fn restart(&mut self, model: &Model) {
        self.driver = Driver::new((self.make)(), model);
    }

    /// A few small steps, which leave it behind the model or halfway through a plan. Returns whether it crashed.
    pub fn stumble(&mut self, model: &mut Model, random: &mut Rng) -> bool {
        for _ in 0..random.u8(..8) {
            match random.u8(..30) {
                0 => {
                    self.restart(model);
                    return true;
                }
                1..10 => _ = self.driver.observe(model, random.usize(1..6)),
                _ => _ = self.act(model),
            }
        }
        false
    }

    /// Lets it finish what it can do without time passing.
    pub fn settle(&mut self, model: &mut Model) {
        settle(model, &mut [self]);
    }

    /// Lets a minute pass, for retries. Then it must have nothing left to write, not even if it starts afresh.
    pub fn converge(&mut self, model: &mut Model) {
        for _ in 0..6 {
            self.settle(model);
            model.advance(Duration::from_secs(10));
        }
        self.settle(model);
        let written = model.history().len();
        self.restart(model);
        self.settle(model);
        let more = model.history()[written..].iter().flat_map(|update| update.changes.iter());
        let more: Vec<_> = more.map(|change| change.versions().map(|one| one.to_value()).collect::<Vec<_>>()).collect();
        assert!(more.is_empty(), "{} wrote again after a restart: {}", C::NAME, serde_json::json!(more));
    }

    fn act(&mut self, model: &mut Model) -> bool {
        let (before, written) = (model.view().clone(), model.history().len());
        let busy = self.driver.act(model);
        let changes = model.history()[written..].iter().flat_map(|update| update.changes.iter());
        changes.for_each(|change| (self.rule)(&before, change));
        busy
    }
}

impl<C: Controller> Step for Subject<C> {
    fn step(&mut self, model: &mut Model) -> bool {
        self.driver.observe(model, usize::MAX) | self.act(model)
    }
}

pub fn pick<T: Clone>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())].clone()
}

pub fn any(kind: &Kind, model: &Model, random: &mut Rng) -> Option<Arc<Object>> {
    random.choice(model.view().objects_of(kind).cloned().collect::<Vec<_>>())
}

/// The object of this name, in `default` if it is namespaced.
pub fn find(kind: &Kind, name: &str, model: &Model) -> Option<Arc<Object>> {
    model.view().object(kind, &Key::new(if kind.namespaced { "default" } else { "" }, name)).cloned()
}

/// Null if there is no such object.
pub fn read(kind: &Kind, name: &str, model: &Model) -> Value {
    find(kind, name, model).map(|object| object.to_value()).unwrap_or_default()
}

/// Null if the object has no such condition.
pub fn condition(object: &Value, kind: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
}

/// Deletes without a grace period.
pub fn erase(object: &Object, model: &mut Model) {
    model.apply(&Write::delete(object).grace_seconds(0));
}
