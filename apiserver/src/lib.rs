//! Kubernetes semantics over the store, served by REST and gRPC.
