//! What somebody probably meant to type.

/// Distances take quadratic time, and no name is longer than this.
const MAX_BYTES: usize = 320;

/// How unlike two words are, if one could be a slip for the other: a few edits apart, or one cut short.
pub fn slip(typed: &str, real: &str) -> Option<usize> {
    if typed.len().max(real.len()) > MAX_BYTES {
        return None;
    }
    let (typed, real) = (typed.to_lowercase(), real.to_lowercase());
    let (short, long) = if typed.len() < real.len() { (&typed, &real) } else { (&real, &typed) };
    let allowed = (long.len() / 3).clamp(1, 4);
    let edits = (long.len() - short.len() <= allowed).then(|| strsim::osa_distance(&typed, &real));
    let is_part = short.len() >= 2 && (long.starts_with(short) || long.ends_with(short));
    (edits.filter(|edits| *edits <= allowed && *edits < long.len().max(1)))
        .or(is_part.then_some(allowed + long.len() - short.len()))
}

/// The first of the nearest candidates, if any is near.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let near = candidates.into_iter().filter_map(|real| Some((slip(typed, real)?, real)));
    near.min_by_key(|(distance, _)| *distance).map(|(_, real)| real)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_likely_slip_is_suggested() {
        let names = ["web", "webhook", "db-5d8f7-x2k4q", "a"];
        for (typed, want) in [
            ("wbe", Some("web")),
            ("Web", Some("web")),
            ("webhok", Some("webhook")),
            ("db", Some("db-5d8f7-x2k4q")),
            ("b", None),
            ("cache", None),
        ] {
            assert_eq!(nearest(typed, names), want, "{typed}");
        }
    }
}
