//! Nothing. `porcupine-rs` lists `criterion` among its ordinary dependencies, although only its benchmarks use it.
//! Patching this in keeps that crate and its own dependencies out of every build.
