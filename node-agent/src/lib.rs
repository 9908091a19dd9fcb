//! Runs a node's pods on a container runtime.
