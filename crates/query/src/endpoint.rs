//! The listening side of a server or a proxy: it admits requests within the limits, and passes them to a handler.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};

use crate::access::{Token, admit, is_loopback};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::reply::{Refusal, Reply, response};
use crate::route::Route;
use crate::runner::Runner;

/// This many connections over the limit are told why they are refused. Any more are just closed.
const SURPLUS_MAX: usize = 16;

/// The least that hyper accepts.
const BUFFER_BYTES_MIN: usize = 8 << 10;

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) trait Handler: Send + Sync + 'static {
    /// It must not block, and must be done by `deadline`.
    fn answer(self: &Arc<Self>, route: Route, deadline: Instant)
    -> impl Future<Output = Result<Reply, Refusal>> + Send;
}

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) address: SocketAddr,
    pub(crate) token: Option<Token>,
    pub(crate) limits: Limits,
}

impl Default for Options {
    fn default() -> Self {
        Self { address: (Ipv4Addr::LOCALHOST, 0).into(), token: None, limits: Limits::default() }
    }
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) address: SocketAddr,
    pub(crate) runner: Runner,
}

impl Endpoint {
    /// Calls `handler` once the address is bound, and before any request is read.
    pub(crate) fn start<H: Handler>(options: Options, handler: impl FnOnce(&Runner) -> Result<Arc<H>>) -> Result<Self> {
        let address = options.address;
        options.limits.check()?;
        if options.token.as_ref().map(Token::header).transpose()?.is_none() && !is_loopback(address.ip()) {
            return Err(Error::Invalid(format!(
                "other machines could reach {address}, so it needs a token; set one, or listen on 127.0.0.1"
            )));
        }
        // With a thread for each connection, no read waits for another.
        let runner = Runner::start(options.limits.connections)?;
        let bound = runner.run(async move {
            let listener = TcpListener::bind(address).await?;
            listener.local_addr().map(|address| (listener, address))
        });
        let (listener, address) = bound.map_err(|source| Error::Listen { address, source })?;
        runner.handle.spawn(Arc::new(Acceptor { options, handler: handler(&runner)? }).accept(listener));
        tracing::info!(%address, "listening for queries");
        Ok(Self { address, runner })
    }

    pub(crate) fn wait(&self) -> ! {
        loop {
            std::thread::park();
        }
    }
}

struct Acceptor<H> {
    options: Options,
    handler: Arc<H>,
}

impl<H: Handler> Acceptor<H> {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let [places, surplus] = [self.options.limits.connections.into(), SURPLUS_MAX].map(Semaphore::new).map(Arc::new);
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    // Most likely there are no file descriptors left, which trying again at once would not change.
                    tracing::warn!(%error, "cannot accept a connection for queries");
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let place = places.clone().try_acquire_owned();
            let (has_place, acceptor) = (place.is_ok(), self.clone());
            if let Ok(permit) = place.or_else(|_| surplus.clone().try_acquire_owned()) {
                tokio::spawn(async move {
                    acceptor.serve(stream, has_place).await;
                    drop(permit);
                });
            }
        }
    }

    async fn serve(&self, stream: TcpStream, has_place: bool) {
        let Limits { request_bytes, time, idle, .. } = self.options.limits;
        // Only a whole request moves this on. So it ends silence, slow headers and a reply that is not taken alike.
        let closes_at = &Mutex::new(Instant::now() + idle);
        let service = service_fn(move |request| async move {
            let deadline = Instant::now() + time;
            *closes_at.lock() = deadline + idle;
            let outcome = match self.route(&request, has_place) {
                Ok(route) => self.handler.answer(route, deadline).await,
                Err(refusal) => Err(refusal),
            };
            *closes_at.lock() = Instant::now() + idle;
            Ok::<_, Infallible>(response(outcome))
        });
        _ = stream.set_nodelay(true);
        let mut http = http1::Builder::new();
        http.keep_alive(has_place).half_close(true).header_read_timeout(None);
        http.max_header_size(request_bytes).max_buf_size(request_bytes.max(BUFFER_BYTES_MIN));
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        loop {
            let (now, closes_at) = (Instant::now(), *closes_at.lock());
            if closes_at <= now || timeout_at(closes_at.min(now + idle), &mut connection).await.is_ok() {
                return;
            }
        }
    }

    fn route(&self, request: &Request<Incoming>, has_place: bool) -> Result<Route, Refusal> {
        admit(self.options.token.as_ref(), request.headers())?;
        if !has_place {
            let limit = self.options.limits.connections;
            return Err(Refusal::unavailable(format!("all {limit} connections are in use; ask again, or allow more")));
        }
        if request.method() != Method::GET {
            return Err(Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "state can only be read; use GET, as `curl -G` does",
            ));
        }
        if !request.body().is_end_stream() {
            return Err(Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "a query has no body; put its parameters in the URL",
            ));
        }
        Route::parse(request.uri())
    }
}
