//! Lets tests and examples find libtorch. Each library that links it uses this script, because
//! Cargo does not pass linker arguments on to dependents.

fn main() {
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    let torch = std::env::var("LIBTORCH").expect("LIBTORCH names the folder of a torch package");
    // A RUNPATH, unlike an RPATH, gives way to LD_LIBRARY_PATH, so a moved binary can be redirected.
    println!("cargo::rustc-link-arg=-Wl,--enable-new-dtags,-rpath,{torch}/lib");
}
