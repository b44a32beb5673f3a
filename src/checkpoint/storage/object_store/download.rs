//! Streams an object, or a range of it. After a broken reply it goes on at the first byte that has not arrived.

use std::io::{self, Read};
use std::ops::Range;

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use object_store::path::Path;
use object_store::{GetOptions, Result};

use super::{Client, failure, runtime};

pub(super) struct Download {
    /// It is lost in a failure, after which every read fails.
    source: Option<Source>,
    chunk: Bytes,
}

struct Source {
    client: Client,
    path: Path,
    /// What has not arrived yet. `None` is the whole object, whose length the first reply gives.
    left: Option<Range<u64>>,
    body: Option<BoxStream<'static, Result<Bytes>>>,
}

impl Download {
    /// Waits for the first bytes, so that a missing object fails here.
    pub(super) fn open(client: Client, path: Path, range: Option<Range<u64>>) -> io::Result<Self> {
        let (source, chunk) = runtime::run(Source { client, path, left: range, body: None }.next())?;
        Ok(Self { source: Some(source), chunk })
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty() && !self.source.as_ref().is_some_and(Source::has_ended) {
            let source = self.source.take().ok_or_else(|| io::Error::other("an earlier read failed"))?;
            let (source, chunk) = runtime::run(source.next())?;
            (self.source, self.chunk) = (Some(source), chunk);
        }
        let len = buffer.len().min(self.chunk.len());
        self.chunk.copy_to_slice(&mut buffer[..len]);
        Ok(len)
    }
}

impl Source {
    fn has_ended(&self) -> bool {
        self.left.as_ref().is_some_and(Range::is_empty)
    }

    /// The next bytes, which are empty only at the end. Each call has a fresh allowance of repeats.
    async fn next(mut self) -> io::Result<(Self, Bytes)> {
        let mut backoff = self.client.retries.backoff();
        while !self.has_ended() {
            match self.advance().await {
                Ok(chunk) if chunk.is_empty() => {}
                Ok(chunk) => return Ok((self, chunk)),
                Err(error) => backoff.after(error).await.map_err(failure::to_io)?,
            }
        }
        Ok((self, Bytes::new()))
    }

    async fn advance(&mut self) -> Result<Bytes> {
        let (Some(mut body), Some(left)) = (self.body.take(), &mut self.left) else {
            return self.request().await.map(|()| Bytes::new());
        };
        let chunk = body.next().await.ok_or_else(failure::cut_short)??;
        left.start += chunk.len() as u64;
        self.body = Some(body);
        Ok(chunk)
    }

    async fn request(&mut self) -> Result<()> {
        let options = GetOptions { range: self.left.clone().map(Into::into), ..GetOptions::default() };
        match self.client.store.get_opts(&self.path, options).await {
            // The reply's range ends with the object, if that is shorter than was asked.
            Ok(reply) => (self.left, self.body) = (Some(reply.range.clone()), Some(reply.into_stream())),
            Err(error) => {
                let start = self.left.as_ref().map(|left| left.start).filter(|_| failure::may_be_past_end(&error));
                let Some(start) = start else { return Err(error) };
                if self.client.size_of(&self.path).await.is_none_or(|size| size > start) {
                    return Err(error);
                }
                self.left = Some(start..start);
            }
        }
        Ok(())
    }
}
