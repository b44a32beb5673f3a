//! The adapter on threads, and the example on processes.

#[path = "../../examples/nexmark/dataflow.rs"]
mod dataflow;
#[path = "../../examples/nexmark/files.rs"]
mod files;
#[path = "../support/hash_maps.rs"]
mod hash_maps;
mod processes;
#[path = "../../examples/nexmark/queries.rs"]
mod queries;
#[path = "../../examples/nexmark/source.rs"]
mod source;
mod threads;
