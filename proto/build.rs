use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=troupe");
    let mut compiler = protox::Compiler::new(["."])?;
    // The comments go along, so that `grpcurl describe` is a manual.
    compiler.include_source_info(true);
    compiler.open_files(["troupe/v1/training.proto", "troupe/v1/query.proto"])?;
    let descriptors = PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin");
    std::fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    let generator = tonic_prost_build::configure().bytes(".").btree_map(".");
    Ok(generator.compile_fds(compiler.file_descriptor_set())?)
}
