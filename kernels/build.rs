fn main() {
    println!("cargo::rerun-if-changed=src/autograd.cpp");
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    let torch = std::env::var("LIBTORCH").expect("LIBTORCH names the folder of a torch package");
    // For the tests.
    println!("cargo::rustc-link-arg=-Wl,--enable-new-dtags,-rpath,{torch}/lib");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(1)
        .flag("-isystem")
        .flag(format!("{torch}/include"))
        .file("src/autograd.cpp")
        .compile("troupe_autograd");
}
