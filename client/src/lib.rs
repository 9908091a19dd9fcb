//! The gRPC client, cache, work queue and actor loop.
