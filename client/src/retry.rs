//! Delays that grow with each failure.

use std::time::Duration;

/// `first`, doubled for each further failure, up to `most`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub most: Duration,
}

impl Backoff {
    /// Between tries to reach a server. The cap keeps the return from an outage well within a node's grace.
    pub const RECONNECT: Self = Self { first: Duration::from_millis(5), most: Duration::from_millis(500) };

    /// The delay after this many failures in a row; zero after none.
    pub fn after(self, failures: u32) -> Duration {
        match failures {
            0 => Duration::ZERO,
            _ => self.first.saturating_mul(2_u32.saturating_pow(failures - 1)).min(self.most),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_its_cap() {
        let delays = [0, 1, 2, 3, 8, u32::MAX].map(|failures| Backoff::RECONNECT.after(failures).as_millis());
        assert_eq!(delays, [0, 5, 10, 20, 500, 500]);
    }
}
