//! gRPC messages, and mutual TLS for the channels that carry them.
