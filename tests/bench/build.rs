//! Compiles the floors' protocol.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=floor.proto");
    let files = protox::compile(["floor.proto"], ["."])?;
    Ok(tonic_prost_build::configure().bytes(".").compile_fds(files)?)
}
