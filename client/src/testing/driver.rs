//! Runs a controller against a model in the smallest steps, so that a test can do anything between two.

use std::time::Duration;

use super::Model;
use crate::actor::{Answered, Engine};
use crate::writer::Receipt;
use crate::{Change, Controller, Now, View, Wake};

/// No test needs more; a controller that does is in a loop.
const MAX_STEPS: usize = 200_000;

/// A controller under test. Drop it and make another to simulate a crash: the rest of its plan is lost.
pub struct Driver<C: Controller> {
    engine: Engine<C>,
    /// How much of the model's history the controller has observed.
    observed: usize,
    /// The plan that is being written, and how many of its writes are done.
    writing: Option<(Answered<C::Key>, usize)>,
}

impl<C: Controller> Driver<C> {
    pub fn new(controller: C, model: &Model) -> Self {
        let mut engine = Engine::new(controller, model.view().clone());
        model.view().objects().for_each(|object| engine.observe(&Change::Added(object.clone()), model.now()));
        Self { engine, observed: model.history().len(), writing: None }
    }

    /// Shows the controller up to `limit` more revisions. Returns whether there were any.
    pub fn observe(&mut self, model: &Model, limit: usize) -> bool {
        let before = self.observed;
        for update in model.history()[before..].iter().take(limit) {
            self.engine.view = update.view.clone();
            update.changes.iter().for_each(|change| self.engine.observe(change, model.now()));
            self.observed += 1;
        }
        self.observed > before
    }

    /// Makes one write, or else one plan from what has been observed, however stale. Returns whether there
    /// was anything to do.
    pub fn act(&mut self, model: &mut Model) -> bool {
        let now = model.now();
        if let Some((mut plan, done)) = self.writing.take() {
            plan.receipt.outcomes.extend(model.apply(&plan.writes[done]));
            plan.receipt.revision = model.view().revision();
            if done + 1 < plan.writes.len() {
                self.writing = Some((plan, done + 1));
            } else {
                model.events.extend(plan.events());
                self.engine.answered(plan);
            }
            return true;
        }
        self.engine.settle(now);
        let Some(key) = self.engine.take(now) else { return false };
        let plan = self.engine.plan(&key, now);
        model.events.extend(plan.events);
        if !plan.writes.is_empty() {
            let receipt = Receipt { outcomes: Vec::new(), revision: model.view().revision() };
            self.writing = Some((Answered { key, writes: plan.writes, receipt }, 0));
        }
        true
    }

    /// Delivers what the controller's companion would.
    pub fn tell(&mut self, model: &Model, message: impl FnOnce(&mut C, &View, Now, &mut Wake<C::Key>)) {
        self.engine.call(model.now(), |controller, view, wake| message(controller, view, model.now(), wake));
    }

    /// How far the model's clock must advance for the next timer to fire.
    pub fn next_timer(&self, model: &Model) -> Option<Duration> {
        self.engine.next_due().map(|due| due.saturating_sub(model.now().uptime))
    }
}

/// Something that acts on a model: a [`Driver`], or a closure that plays the part of nodes or users.
pub trait Step {
    /// Does one small thing. Returns whether there was anything to do.
    fn step(&mut self, model: &mut Model) -> bool;
}

impl<C: Controller> Step for Driver<C> {
    fn step(&mut self, model: &mut Model) -> bool {
        self.observe(model, usize::MAX) | self.act(model)
    }
}

impl<F: FnMut(&mut Model) -> bool> Step for F {
    fn step(&mut self, model: &mut Model) -> bool {
        self(model)
    }
}

/// Lets each take a step in turn until none has anything to do. Time stands still.
///
/// # Panics
/// If they never come to rest.
pub fn settle(model: &mut Model, parts: &mut [&mut dyn Step]) {
    for _ in 0..MAX_STEPS {
        if !parts.iter_mut().fold(false, |busy, part| part.step(model) | busy) {
            return;
        }
    }
    panic!(
        "still busy after {MAX_STEPS} steps; the last change was {:?}",
        model.history().last().map(|last| &last.changes)
    );
}
