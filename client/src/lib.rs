//! How a program takes part in a cluster: the built-in controllers, the node agent and operators alike.
//!
//! A [`Feed`] turns one ordered watch into a series of [`View`]s. A [`Controller`] is two synchronous
//! functions over a view: `observe` says which keys a change concerns, and `plan` says what to write for
//! one key. A [`Manager`] runs each controller as an actor, and owns all that is hard about it:
//! leadership, batching, retries, timers, panics, and never planning from a view that lacks the
//! controller's own writes.
//!
//! This crate speaks gRPC to API servers. It knows nothing of how they or the store work.
//!
//! # An operator
//!
//! This one gives every namespace a ConfigMap, and makes it again if it is deleted. Its `plan` needs no
//! cluster to be tested: see [`testing`]. The crate's examples, `orange` and `redis`, add custom kinds,
//! owners, status and a finalizer.
//!
//! ```
//! use kelpie_api::{Key, kinds};
//! use kelpie_client::testing::Model;
//! use kelpie_client::{Change, Controller, Election, Kubeconfig, Manager, Now, Plan, Subscription, View, Wake, Write};
//! use serde_json::json;
//! use tokio_util::sync::CancellationToken;
//!
//! struct Welcome;
//!
//! impl Controller for Welcome {
//!     /// A namespace's.
//!     type Key = Key;
//!     const NAME: &str = "welcome-controller";
//!
//!     fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<Key>) {
//!         let meta = &change.object().meta;
//!         wake.key(Key::cluster(if change.is(&kinds::NAMESPACE) { meta.name.clone() } else { meta.namespace.clone() }));
//!     }
//!
//!     fn plan(&mut self, key: &Key, view: &View, _: Now) -> Plan {
//!         let is_open = view.object(&kinds::NAMESPACE, key).is_some_and(|it| !it.meta.is_terminating());
//!         if !is_open || view.object(&kinds::CONFIG_MAP, &Key::new(key.name.clone(), "welcome")).is_some() {
//!             return Plan::default();
//!         }
//!         let welcome = json!({"metadata": {"name": "welcome"}, "data": {"text": "Hello"}});
//!         Plan::from_iter([Write::create(&kinds::CONFIG_MAP, &key.name, welcome)])
//!     }
//! }
//!
//! async fn operate(stop: CancellationToken) -> Result<(), Box<dyn std::error::Error>> {
//!     let election = Election { lease: Key::new("default", "welcome"), holder: std::env::var("HOSTNAME")? };
//!     Manager::new(Kubeconfig::discover()?.client()?, "welcome", election)
//!         .watch(Subscription::to(&kinds::NAMESPACE).metadata_only())
//!         .watch(Subscription::to(&kinds::CONFIG_MAP).fields("metadata.name=welcome").metadata_only())
//!         .controller(|| Welcome)
//!         .run(stop)
//!         .await;
//!     Ok(())
//! }
//!
//! let mut model = Model::default();
//! let shop = model.create(&kinds::NAMESPACE, json!({"metadata": {"name": "shop"}})).meta.key();
//! let plan = Welcome.plan(&shop, model.view(), model.now());
//! assert!(model.apply(&plan.writes[0])[0].is_done());
//! assert_eq!(Welcome.plan(&shop, model.view(), model.now()), Plan::default());
//! ```

mod actor;
mod cache;
mod connection;
mod controller;
mod discovery;
mod event;
mod exporter;
mod kubeconfig;
mod latency;
mod leadership;
mod manager;
mod meters;
mod relay;
mod rest;
mod retry;
pub mod testing;
mod write;
mod writer;

pub use cache::{Change, Feed, Object, Ref, Subscription, Update, View};
pub use connection::{Client, Error};
pub use controller::{Companion, Controller, Inbox, Now, Plan, Wake};
pub use event::{Event, Recorder};
pub use kelpie_proto::store::Trace;
pub use kubeconfig::{ConfigError, Kubeconfig};
pub use leadership::Election;
pub use manager::Manager;
pub use rest::Reply;
pub use retry::Backoff;
pub use write::{Guard, Outcome, Propagation, Verb, Write};
pub use writer::Writer;
