//! Tests of whole clusters, each a `kelpie up` of its own on loopback.
//!
//! Those that need more than the toolchain are ignored by default, and say what they need.

mod harness;

mod acceptance;
mod access;
mod actors;
mod admission;
mod api_server;
mod bench;
mod command_line;
mod containers;
mod controllers;
mod docs;
mod explain;
mod failover;
mod local_cluster;
mod nodes;
mod operations;
mod operators;
mod webhooks;
mod workloads;
