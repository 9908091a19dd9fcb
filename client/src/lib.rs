//! How a program takes part in a cluster: the built-in controllers, the node agent and operators alike.
//!
//! A [`Feed`] turns one ordered watch into a series of [`View`]s. A [`Controller`] is two synchronous
//! functions over a view: `observe` says which keys a change concerns, and `plan` says what to write for
//! one key. A [`Manager`] runs each controller as an actor, and owns all that is hard about it:
//! leadership, batching, retries, timers, panics, and never planning from a view that lacks the
//! controller's own writes.
//!
//! This crate speaks gRPC to API servers. It knows nothing of how they or the store work.

mod actor;
mod cache;
mod connection;
mod controller;
mod event;
mod kubeconfig;
mod leadership;
mod manager;
mod rest;
mod retry;
pub mod testing;
mod write;
mod writer;

pub use cache::{Change, Feed, Object, Ref, Subscription, Update, View};
pub use connection::{Client, Error};
pub use controller::{Companion, Controller, Inbox, Now, Plan, Wake};
pub use event::{Event, Recorder};
pub use kubeconfig::{ConfigError, Kubeconfig};
pub use leadership::Election;
pub use manager::Manager;
pub use rest::Reply;
pub use retry::Backoff;
pub use write::{Guard, Outcome, Propagation, Verb, Write};
pub use writer::Writer;
