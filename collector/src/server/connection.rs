//! Speaking HTTP on one connection.
//!
//! A fleet holds thousands of connections that are silent nearly all the time, and hyper keeps
//! 16 kB of buffers for each. So once a batch is acknowledged, hyper's state is dropped and only
//! the socket waits for the next. `docs/benchmarks/collector.md` has what that saves.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::http::{Request, StatusCode};
use bytes::{Buf, Bytes};
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use patchwatch_proto::limits::MAX_INTERVAL_MS;
use patchwatch_service::Pace;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

/// For a request's head, and for a pause between other requests than batches.
pub(super) const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// For the pause after a batch. It outlasts any interval, or a report could meet a closing connection.
const REPORT_TIMEOUT: Duration =
    Duration::from_millis(MAX_INTERVAL_MS as u64).saturating_add(HEAD_TIMEOUT);
const HEAD_BYTES: usize = 16 << 10;

/// The stages of one exchange. An acknowledged batch's body has been read to its end, and its
/// reply is written in one piece, so nothing is in hyper's hands once that is flushed.
const BUSY: u8 = 0;
const ACKNOWLEDGED: u8 = 1;
const WRITTEN: u8 = 2;
const FLUSHED: u8 = 3;

pub(super) async fn serve_http<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    router: Router,
    pace: &Pace,
    closing: CancellationToken,
) {
    let (stage, routes) = (AtomicU8::new(BUSY), TowerToHyperService::new(router));
    let mut socket = HttpStream { stream, unread: Bytes::new(), stage: &stage };
    loop {
        let (silent_since, has_reported) = (Instant::now(), stage.load(Relaxed) == FLUSHED);
        let patience = if has_reported { REPORT_TIMEOUT } else { HEAD_TIMEOUT };
        let hear = poll_fn(|context| socket.poll_request(context));
        if closing.run_until_cancelled(timeout(patience, hear)).await != Some(Ok(true)) {
            return;
        }
        if has_reported {
            pace.await_batch(silent_since).await;
        }
        match Box::pin(exchange(socket, &routes, &closing)).await {
            Some(idle) => socket = idle,
            None => return,
        }
    }
}

/// Serves requests until a batch is acknowledged, and returns the socket unless it has closed.
async fn exchange<'a, S: AsyncRead + AsyncWrite + Unpin>(
    socket: HttpStream<'a, S>,
    routes: &TowerToHyperService<Router>,
    closing: &CancellationToken,
) -> Option<HttpStream<'a, S>> {
    let stage = socket.stage;
    stage.store(BUSY, Relaxed);
    let service = service_fn(|request: Request<Incoming>| {
        stage.store(BUSY, Relaxed);
        let stays_open = request.version() == axum::http::Version::HTTP_11
            && !request.headers().contains_key(axum::http::header::CONNECTION);
        let (is_batch, reply) = (request.uri().path() == "/api/v1/reports", routes.call(request));
        async move {
            let reply = reply.await;
            if is_batch && stays_open && reply.as_ref().is_ok_and(|r| r.status() == StatusCode::OK)
            {
                stage.store(ACKNOWLEDGED, Relaxed);
            }
            reply
        }
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(HEAD_BYTES);
    let mut connection = http.serve_connection(TokioIo::new(socket), service);
    let is_idle = poll_fn(|context| match Pin::new(&mut connection).poll(context) {
        Poll::Ready(_) => Poll::Ready(false),
        Poll::Pending if stage.load(Relaxed) == FLUSHED => Poll::Ready(true),
        Poll::Pending => Poll::Pending,
    });
    let Some(is_idle) = closing.run_until_cancelled(is_idle).await else {
        Pin::new(&mut connection).graceful_shutdown();
        let _ = connection.await;
        return None;
    };
    let parts = is_idle.then(|| connection.into_parts())?;
    let mut socket = parts.io.into_inner();
    socket.unread = [parts.read_buf, socket.unread].concat().into();
    Some(socket)
}

/// A stream with bytes that were read ahead of hyper, which notes when a reply has left.
struct HttpStream<'a, S> {
    stream: S,
    unread: Bytes,
    stage: &'a AtomicU8,
}

impl<S: AsyncRead + Unpin> HttpStream<'_, S> {
    /// Waits for the next request without holding a buffer. False if the peer has gone.
    fn poll_request(&mut self, context: &mut Context<'_>) -> Poll<bool> {
        if self.unread.is_empty() {
            let mut space = [0; 8192];
            let mut buffer = ReadBuf::new(&mut space);
            let _ = ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer));
            self.unread = Bytes::copy_from_slice(buffer.filled());
        }
        Poll::Ready(!self.unread.is_empty())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for HttpStream<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // What follows an acknowledged batch is for `poll_request`.
        if self.stage.load(Relaxed) != BUSY {
            return Poll::Pending;
        }
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(context, buffer);
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.copy_to_bytes(length));
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for HttpStream<'_, S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let _ = self.stage.compare_exchange(ACKNOWLEDGED, WRITTEN, Relaxed, Relaxed);
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    /// hyper flushes the stream only once its own buffer is empty.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        let _ = self.stage.compare_exchange(WRITTEN, FLUSHED, Relaxed, Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
