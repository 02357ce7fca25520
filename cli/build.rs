//! Lets tests find libtorch. The binaries get no such path: the folder may be a passing one, and the
//! loader would then take libraries from whoever made it anew.

fn main() {
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    let torch = std::env::var("LIBTORCH").expect("LIBTORCH names the folder of a torch package");
    println!("cargo::rustc-link-arg-tests=-Wl,-rpath,{torch}/lib");
}
