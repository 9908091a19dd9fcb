//! What each built-in kind means: defaults, validation and columns.
