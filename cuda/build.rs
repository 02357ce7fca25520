fn main() {
    println!("cargo::rerun-if-changed=src/graph.cpp");
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    let torch = std::env::var("LIBTORCH").expect("LIBTORCH is set in .cargo/config.toml");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .flag("-isystem")
        .flag(format!("{torch}/include"))
        .file("src/graph.cpp")
        .compile("troupe_graph");
}
