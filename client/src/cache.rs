//! A copy of part of the cluster, kept current by one ordered watch.

mod feed;
mod object;
mod view;

pub use feed::{Feed, Subscription, Update};
pub use object::{Change, Object, Ref};
pub use view::View;
