//! A replicated, ordered key-value map with transactions and watches.
