//! Decoding, pruning, patching and field ownership, driven by schemas.
