//! Which versions of Kelpie can be in one cluster.

/// As a whole string in the binary, where `strings` finds it.
static RELEASE: &str = concat!("kelpie-release/", env!("CARGO_PKG_VERSION"));

pub fn ours() -> &'static str {
    RELEASE.split_once('/').map_or(RELEASE, |(_, version)| version)
}

/// Each minor version works with the one before it, so that machines can be upgraded one at a time.
pub fn are_compatible(a: &str, b: &str) -> bool {
    let parse = |version: &str| -> Option<(u32, u32)> {
        let mut numbers = version.split('.');
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    };
    parse(a).zip(parse(b)).is_some_and(|(a, b)| a.0 == b.0 && a.1.abs_diff(b.1) <= 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_neighbouring_minor_versions_work_together() {
        for (other, works) in [
            ("1.4.9", true),
            ("1.3.0", true),
            ("1.5.0-rc.1", true),
            ("1.2.9", false),
            ("1.6.0", false),
            ("2.4.0", false),
            ("1", false),
            ("", false),
        ] {
            assert_eq!(are_compatible("1.4.0", other), works, "{other}");
        }
        assert_eq!(ours(), env!("CARGO_PKG_VERSION"));
    }
}
