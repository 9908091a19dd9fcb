//! Generates the messages that only the store uses, so that changing them rebuilds no other crate.

const PROTO_ROOT: &str = "../proto";
const FILES: [&str; 3] = ["kelpie/raft.proto", "kelpie/admin.proto", "kelpie/storage.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in FILES {
        println!("cargo::rerun-if-changed={PROTO_ROOT}/{file}");
    }
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .build_transport(false)
        .extern_path(".kelpie.store.v1", "::kelpie_proto::store")
        .compile_fds(protox::compile(FILES, [PROTO_ROOT])?)?;
    Ok(())
}
