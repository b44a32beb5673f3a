//! Compiles the calls that RocksDB has only in C++, and lets the binary find the installed RocksDB at run time.

const IMPORT: &str = "src/engines/ordered/rocksdb/import.cc";

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    println!("cargo::rerun-if-changed={IMPORT}");
    let directory = std::env::var("ROCKSDB_LIB_DIR").expect("build from this directory, which sets ROCKSDB_LIB_DIR");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{directory}");
    let mut build = cc::Build::new();
    build.cpp(true).std("c++23").define("NDEBUG", None).debug(false).opt_level(0);
    build.flag("-isystem").flag(format!("{directory}/../include")).file(IMPORT).compile("import");
    // Again, because a library has to follow the objects that need it.
    println!("cargo::rustc-link-lib=rocksdb");
}
