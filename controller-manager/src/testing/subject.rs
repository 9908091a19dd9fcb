//! A controller under test, which sees late, and crashes after any write.

use std::time::Duration;

use fastrand::Rng;
use kelpie_client::testing::{Driver, Model, Step, settle};
use kelpie_client::{Change, Controller, View};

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
}

/// A [`Subject`] of any controller.
pub trait Process {
    fn observe(&mut self, model: &Model, limit: usize) -> bool;
    fn act(&mut self, model: &mut Model) -> bool;
    fn restart(&mut self, model: &Model);
    fn next_timer(&self, model: &Model) -> Option<Duration>;
}

impl<C: Controller> Process for Subject<C> {
    fn observe(&mut self, model: &Model, limit: usize) -> bool {
        self.driver.observe(model, limit)
    }

    fn act(&mut self, model: &mut Model) -> bool {
        let (before, written) = (model.view().clone(), model.history().len());
        let busy = self.driver.act(model);
        let changes = model.history()[written..].iter().flat_map(|update| update.changes.iter());
        changes.for_each(|change| (self.rule)(&before, change));
        busy
    }

    fn restart(&mut self, model: &Model) {
        self.driver = Driver::new((self.make)(), model);
    }

    fn next_timer(&self, model: &Model) -> Option<Duration> {
        self.driver.next_timer(model)
    }
}

impl<C: Controller> Step for Subject<C> {
    fn step(&mut self, model: &mut Model) -> bool {
        self.driver.observe(model, usize::MAX) | self.act(model)
    }
}
