fn main() {
    println!("cargo::rerun-if-changed=src/script.cpp");
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    let torch = std::env::var("LIBTORCH").expect("LIBTORCH names the folder of a torch package");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        // It only forwards calls, and torch's headers are slow to optimise.
        .opt_level(0)
        .flag("-isystem")
        .flag(format!("{torch}/include"))
        .file("src/script.cpp")
        .compile("troupe_script");
}
