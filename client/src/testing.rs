//! Testing a controller without a cluster: a [`Model`] holds objects, and a [`Driver`] runs a controller
//! against it one write at a time, on the same queue and rules as a real actor.

mod driver;
mod model;

pub use driver::{Driver, Step, settle};
pub use model::Model;
