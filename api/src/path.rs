//! Where a value is in an object.

use std::fmt;

/// A path such as `spec.containers[0].name`. It lives on the stack of a walk, so it costs nothing until printed.
#[derive(Clone, Copy, Debug)]
pub enum FieldPath<'a> {
    Root,
    /// `.name`
    Member(&'a FieldPath<'a>, &'a str),
    /// `[name]`
    Key(&'a FieldPath<'a>, &'a str),
    /// `[0]`
    Index(&'a FieldPath<'a>, usize),
}

impl<'a> FieldPath<'a> {
    pub fn member(&'a self, name: &'a str) -> Self {
        Self::Member(self, name)
    }

    pub fn key(&'a self, key: &'a str) -> Self {
        Self::Key(self, key)
    }

    pub fn index(&'a self, index: usize) -> Self {
        Self::Index(self, index)
    }

    pub fn is_root(&self) -> bool {
        matches!(self, Self::Root)
    }
}

impl fmt::Display for FieldPath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Keys come from users, and a reply may hold many paths.
        const MAX_KEY_CHARS: usize = 320;
        match self {
            Self::Root => Ok(()),
            Self::Member(Self::Root, name) => write!(f, "{name:.MAX_KEY_CHARS$}"),
            Self::Member(parent, name) => write!(f, "{parent}.{name:.MAX_KEY_CHARS$}"),
            Self::Key(parent, key) => write!(f, "{parent}[{key:.MAX_KEY_CHARS$}]"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
