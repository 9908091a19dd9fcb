//! Breaking and measuring a cluster, and reporting on it.
//!
//! This crate sees a cluster from outside, as its users do: through the Kubernetes API, and as processes.
//! It knows nothing of the services' internals.

pub mod bench;
pub mod chaos;
pub mod report;
pub mod rest;
