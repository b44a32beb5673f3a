//! The `siltstone` command line. Results go to standard output; progress, notes and errors to standard error.
#![forbid(unsafe_code)]

mod copy;
mod failure;
mod gc;
mod inspect;
mod lines;
mod list;
mod names;
mod output;
mod place;
mod rows;
mod scratch;
mod serve;
mod source;
mod text;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand, value_parser};
use clap_complete::Shell;

use crate::failure::{Failure, Result};

/// Look inside Siltstone checkpoints and savepoints
#[derive(Parser)]
#[command(name = "siltstone", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

const AFTER_HELP: &str = "\
A LOCATION is where a job keeps its checkpoints, or a savepoint: a directory, or an
s3://, gs:// or az:// URL with credentials in the environment. Only `gc --delete` changes it.

Examples:
  siltstone list job/checkpoints
  siltstone inspect s3://my-bucket/jobs/visits
  siltstone get job/checkpoints visits ada
  siltstone help rewrite

Exit status:
  0  success                       3  `get` found nothing
  1  a file is damaged or missing  4  storage or the network failed
  2  a path, name or key is wrong";

#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Options {
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Unpack state into a private folder in DIR, removed on exit [default: the temp directory]
    #[arg(long, global = true, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// The memory budget; each 128 MiB lets one more file move at a time, up to four
    #[arg(long, global = true, value_name = "MIB", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    memory: u32,
}

#[derive(Subcommand)]
enum Command {
    List(list::List),
    Inspect(inspect::Inspect),
    Get(rows::Get),
    Dump(rows::Dump),
    Verify(verify::Verify),
    Savepoint(copy::Savepoint),
    Rewrite(copy::Rewrite),
    Gc(gc::Gc),
    Serve(serve::Serve),
    Proxy(serve::Proxy),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(siltstone completions bash)")]
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
}

fn run(Cli { command, options }: Cli) -> Result<()> {
    match command {
        Command::List(command) => command.run(&options),
        Command::Inspect(command) => command.run(&options),
        Command::Get(command) => command.run(&options),
        Command::Dump(command) => command.run(&options),
        Command::Verify(command) => command.run(&options),
        Command::Savepoint(command) => command.run(&options),
        Command::Rewrite(command) => command.run(&options),
        Command::Gc(command) => command.run(&options),
        Command::Serve(command) => command.run(&options),
        Command::Proxy(command) => command.run(&options),
        Command::Completions { shell } => {
            // Generated in memory, since the generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "siltstone", &mut script);
            output::write(&script)
        }
    }
}

fn main() -> ExitCode {
    run(Cli::parse()).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
