//! Maps of counts, in which a count of zero takes no room.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

/// Returns the new count.
pub fn adjust<K: Eq + Hash, S: BuildHasher>(counts: &mut HashMap<K, u32, S>, key: K, by: i32) -> u32 {
    let count = counts.get(&key).copied().unwrap_or(0).checked_add_signed(by).expect("only what was counted leaves");
    if count == 0 {
        counts.remove(&key);
    } else {
        counts.insert(key, count);
    }
    count
}
