//! Runs a node's pods on a container runtime.
//!
//! An agent registers its [`node`], beats, and keeps one worker for each pod that is bound to it. A
//! worker observes the [`runtime`], asks a pure planner what to do, does it, and reports. The agent has
//! no state of its own on disk, so it can be killed at any moment: containers outlive it, and the next
//! agent finds them by their labels.
//!
//! This crate speaks gRPC to API servers. It knows nothing of how they or the store work.
#![allow(rustdoc::private_intra_doc_links, reason = "this page is a map for those who read the code")]

mod agent;
mod cleanup;
mod error;
mod image;
mod machine;
mod meters;
mod network;
mod node;
mod pod;
mod runtime;
mod service;
mod sources;
mod streams;
mod volumes;
mod workers;

pub use agent::{Config, run};
pub use cleanup::{check_runtime, kill_node, list_containers, remove_cluster};
pub use error::Error;
pub use image::local_image;
pub use machine::{address_towards, primary_address};
pub use network::{check_networking, remove_routes, route_to_pods};
pub use runtime::{ListedContainer, RuntimeKind};
