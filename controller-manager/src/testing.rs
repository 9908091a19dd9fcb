//! What the controllers' tests share. A [`Subject`] is one controller that sees late and crashes; a [`Simulation`]
//! runs several, with nodes for their pods.

mod objects;
mod simulation;
mod subject;

use fastrand::Rng;

pub use self::objects::{active, any, condition, erase, find, image, read, ready, template, workload};
pub use self::simulation::Simulation;
pub use self::subject::{Process, Subject};

/// The first `usually` seeds, or as many as `KELPIE_TEST_SEEDS` says. A loop over them that panics prints its seed.
pub fn seeds(usually: u64) -> impl Iterator<Item = u64> {
    struct Current(u64);
    impl Drop for Current {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("failed with seed {}", self.0);
            }
        }
    }
    let count = std::env::var("KELPIE_TEST_SEEDS").map_or(usually, |count| count.parse().unwrap());
    (0..count).scan(Current(0), |current, seed| {
        current.0 = seed;
        Some(seed)
    })
}

pub fn for_seeds(usually: u64, trial: impl Fn(&mut Rng)) {
    seeds(usually).for_each(|seed| trial(&mut Rng::with_seed(seed)));
}

pub fn pick<T: Clone>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())].clone()
}
