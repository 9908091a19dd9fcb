//! A mutating fuzzer that needs only the stable toolchain.
//!
//!     cargo test -p kelpie-fields --test fuzz -- TARGET [SECONDS] [SEED]
//!
//! It has no view of coverage. Instead it keeps each input that ends in a new way, as the wording of
//! its result shows, and mutates those further. It fails at the first panic, and prints the input.

#[path = "../fields/generate.rs"]
mod generate;
mod mutate;
mod targets;

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::targets::{TARGETS, Target};

const DEFAULT_SECONDS: u64 = 600;
/// Runs on one kind and its samples, before starting afresh with others.
const RUNS_PER_ROUND: usize = 500;
const MAX_INPUT_BYTES: usize = 64 << 10;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some((name, prepare)) =
        TARGETS.into_iter().find(|(name, _)| arguments.first().is_some_and(|wanted| wanted == name))
    else {
        eprintln!("usage: fuzz {} [SECONDS] [SEED]", TARGETS.map(|(name, _)| name).join("|"));
        return ExitCode::FAILURE;
    };
    let number = |index: usize| arguments.get(index).and_then(|text| text.parse().ok());
    let (seconds, seed) = (number(1).unwrap_or(DEFAULT_SECONDS), number(2).unwrap_or_else(|| fastrand::u64(..)));
    let (deadline, mut random) = (Instant::now() + Duration::from_secs(seconds), Rng::with_seed(seed));
    let (mut runs, mut endings) = (0, HashSet::new());
    while Instant::now() < deadline {
        if let Err(input) = round(prepare(&mut random), &mut random, &mut endings) {
            eprintln!("{name} panicked with seed {seed} on: {}", input.escape_ascii());
            return ExitCode::FAILURE;
        }
        runs += RUNS_PER_ROUND;
    }
    println!("{name}: no panic in {runs} runs with {} kinds of result, in {seconds} s with seed {seed}", endings.len());
    ExitCode::SUCCESS
}

fn round(target: Target, random: &mut Rng, endings: &mut HashSet<String>) -> Result<(), Vec<u8>> {
    let Target { samples: mut corpus, run } = target;
    for _ in 0..RUNS_PER_ROUND {
        let [parent, donor] = [(); 2].map(|()| &corpus[random.usize(..corpus.len())]);
        let mut input = mutate::mutate(parent, donor, random);
        input.truncate(MAX_INPUT_BYTES);
        let Ok(result) = catch_unwind(AssertUnwindSafe(|| run(&input))) else { return Err(input) };
        // Plain words only, since paths and values would make every result new.
        let words =
            result.split(' ').filter(|word| word.len() > 3 && word.bytes().all(|byte| byte.is_ascii_lowercase()));
        if endings.insert(words.take(12).collect()) || (result.is_empty() && random.u8(..8) == 0) {
            corpus.push(input);
        }
    }
    Ok(())
}
