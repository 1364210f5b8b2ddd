//! Compiles the protos with protox, so that no system protoc is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=toolfan");
    let services = ["executor", "operator", "worker"].map(|it| format!("toolfan/v1/{it}.proto"));
    let files = protox::compile(services, ["."])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), files.encode_to_vec())?;
    let generator = || tonic_prost_build::configure().codec_path("crate::codec::BoundedCodec");
    generator().bytes(".toolfan.v1.Image.data").compile_fds(files.clone())?;

    fs::create_dir_all(out.join("encoded"))?;
    generator()
        .build_client(false)
        .extern_path(".toolfan.v1", "crate")
        .extern_path(".toolfan.v1.ServerFrame", "crate::encoded::ServerFrame")
        .extern_path(".toolfan.v1.MultiplexResponse", "crate::encoded::MultiplexResponse")
        .out_dir(out.join("encoded"))
        .compile_fds(files)?;
    Ok(())
}
