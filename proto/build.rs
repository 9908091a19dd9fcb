//! Generates the stubs. `protox` stands in for `protoc`, so building needs no other tool.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=kelpie");
    let files = protox::compile(["kelpie/store.proto", "kelpie/control.proto", "kelpie/node.proto"], ["."])?;
    tonic_prost_build::configure().bytes(".").compile_fds(files)?;
    Ok(())
}
