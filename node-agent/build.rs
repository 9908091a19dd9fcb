//! Compiles the program in the local image, and generates the stubs for containerd.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=image");
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["cri.proto", "containerd.proto"], ["proto"])?;
    tonic_prost_build::configure().build_server(false).build_transport(false).compile_fds(files)?;

    let program = PathBuf::from(std::env::var("OUT_DIR")?).join("kelpie-pod");
    let compiler = cc::Build::new().pic(false).debug(false).opt_level_str("s").try_get_compiler()?;
    let mut command = compiler.to_command();
    command.args(["-static", "-nostdlib", "-ffreestanding", "-fno-stack-protector", "-s", "image/main.c", "-o"]);
    if !command.arg(program).status()?.success() {
        return Err("the C compiler could not build image/main.c".into());
    }
    Ok(())
}
