//! `siltstone serve` and `siltstone proxy`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::{env, fs};

use clap::Args;
use serde_json::json;
use siltstone::SystemClock;

use crate::Options;
use crate::failure::{Failure, Result, Status};
use crate::list::Summary;
use crate::output::report;
use crate::scratch::Scratch;
use crate::source::{Source, fetch};
use crate::text::counted;

const TOKEN_VARIABLE: &str = "SILTSTONE_TOKEN";

/// The token is never an argument, since other users can read those.
#[derive(Args)]
struct Listener {
    /// The IP address and port; any but loopback needs a token, and port 0 takes a free one
    #[arg(short, long, value_name = "ADDRESS", default_value = "127.0.0.1:9069", value_parser = address)]
    listen: SocketAddr,
    /// Require the token in this file [default: the variable SILTSTONE_TOKEN, if it is set]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

fn address(typed: &str) -> std::result::Result<SocketAddr, &'static str> {
    typed.parse().map_err(|_| "write IP:PORT, such as 127.0.0.1:9069")
}

impl Listener {
    /// The server checks the address too, but only after a download that can be long.
    fn token(&self) -> Result<Option<String>> {
        let fail = |problem: String| {
            Failure::usage(problem, format_args!("put a token in {TOKEN_VARIABLE}, or in a file for --token-file"))
        };
        let token = match &self.token_file {
            Some(path) => {
                Some(fs::read_to_string(path).map_err(|error| fail(format!("cannot read {path:?}: {error}")))?)
            }
            None => env::var_os(TOKEN_VARIABLE).map(|token| token.to_string_lossy().into_owned()),
        };
        match token.as_deref().map(str::trim) {
            Some("") => Err(fail("the token is empty".to_owned())),
            None if !self.listen.ip().to_canonical().is_loopback() => {
                Err(fail(format!("{} is not a loopback address, so it needs a token", self.listen)))
            }
            token => Ok(token.map(str::to_owned)),
        }
    }
}

impl From<siltstone_query::Error> for Failure {
    fn from(error: siltstone_query::Error) -> Self {
        let is_usage = matches!(error, siltstone_query::Error::Invalid(_));
        Self::new(if is_usage { Status::Usage } else { Status::Failed }, error)
    }
}

/// Answer HTTP queries on the queryable states of a checkpoint
#[derive(Args)]
#[command(after_help = "\
It stays at the checkpoint that it started with, and runs until it is interrupted.

Examples:
  siltstone serve job/checkpoints
  curl 'http://127.0.0.1:9069/v1/get?operator=main&state=visits&key=ada'
  siltstone serve a-savepoint --listen 0.0.0.0:9069 --token-file token.txt")]
pub struct Serve {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    listener: Listener,
}

impl Serve {
    pub fn run(self, options: &Options) -> Result<()> {
        let (token, scratch) = (self.listener.token()?, Scratch::new(options, [&self.source.place])?);
        let (summary, fetched) = self.source.read(options, "fetching", |saved| {
            let (summary, mut operators) = (Summary::from(saved.info()), saved.operators()?);
            operators.iter_mut().for_each(|operator| operator.states.retain(|state| state.queryable));
            operators.retain(|operator| !operator.states.is_empty());
            if operators.is_empty() {
                return Err(Failure::usage(
                    format_args!("no state of checkpoint {} is marked queryable", summary.id),
                    "add `.queryable()` to a state's descriptor and let the job take a checkpoint; \
                     `siltstone get` reads any state",
                ));
            }
            Ok((summary, fetch(&saved.clone().expiring_by(SystemClock), operators, &scratch.0)?))
        })?;
        let (operators, views): (Vec<_>, Vec<_>) = fetched.into_iter().unzip();
        let mut builder = siltstone_query::Server::builder().listen(self.listener.listen);
        if let Some(token) = token {
            builder = builder.token(token);
        }
        let server = builder.views(views.into_iter().flatten()).start()?;

        let states = || operators.iter().flat_map(|it| it.states.iter().map(|state| (&it.uid, &state.name)));
        let served = Vec::from_iter(states().map(|(uid, state)| json!({ "operator": uid, "state": state })));
        report(options, &json!({ "address": server.address(), "checkpoint": summary, "states": served }), |page| {
            page.line(format_args!("serving {summary} at http://{}", server.address()));
            states().for_each(|(uid, state)| page.line(format_args!("  state {state:?} of operator {uid:?}")));
        })?;
        server.wait();
        Ok(())
    }
}

/// Route HTTP queries to the server that owns each key
#[derive(Args)]
#[command(after_help = "\
It finds out which key groups each server has, and follows a rescale.

Example:
  siltstone proxy http://127.0.0.1:7001 http://127.0.0.1:7002")]
pub struct Proxy {
    /// The servers, each as http://HOST:PORT; they are sent the proxy's token
    #[arg(required = true, value_name = "SERVER")]
    servers: Vec<String>,
    #[command(flatten)]
    listener: Listener,
}

impl Proxy {
    pub fn run(self, options: &Options) -> Result<()> {
        let mut builder = siltstone_query::Proxy::builder().listen(self.listener.listen);
        if let Some(token) = self.listener.token()? {
            builder = builder.token(token);
        }
        let servers = counted(self.servers.len(), "server");
        let proxy = builder.servers(self.servers).start()?;
        report(options, &json!({ "address": proxy.address() }), |page| {
            page.line(format_args!("routing queries from http://{} to {servers}", proxy.address()));
            page.line(format_args!("http://{}/v1/operators says which of them answer", proxy.address()));
        })?;
        proxy.wait();
        Ok(())
    }
}
