//! Tests of whole clusters, most of them a `kelpie up` of their own on loopback.
//!
//! Those that need more than the toolchain are ignored by default, and say what they need.

mod harness;

mod acceptance;
mod access;
mod actors;
mod admission;
mod api_server;
mod bench;
mod chaos;
mod command_line;
mod compose;
mod containers;
mod controllers;
mod docs;
mod explain;
mod failover;
mod hosts;
mod joining;
mod local_cluster;
mod nodes;
mod observability;
mod operations;
mod operators;
mod stored_formats;
mod webhooks;
mod workloads;
