//! Generates the stubs. `protox` stands in for `protoc`, so building needs no other tool.

/// The other files in `kelpie/` are private to the store, which compiles them itself.
const FILES: [&str; 6] = [
    "kelpie/metrics.proto",
    "kelpie/store.proto",
    "kelpie/control.proto",
    "kelpie/node.proto",
    "kelpie/stream.proto",
    "kelpie/enrolment.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in FILES {
        println!("cargo::rerun-if-changed={file}");
    }
    tonic_prost_build::configure().bytes(".").compile_fds(protox::compile(FILES, ["."])?)?;
    Ok(())
}
