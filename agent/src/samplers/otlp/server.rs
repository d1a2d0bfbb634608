//! OTLP's HTTP side. All the requests that are being read share one allowance of memory.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::encoding::Encoding;
use super::intake::Intake;
use super::messages::{ExportResponse, Status};

/// The limit for one body after decompression, and also for all bodies together. The OpenTelemetry
/// Collector's usual batch is a quarter of this size.
const MOST_BYTES: usize = 12 << 20;
/// What a request takes besides its body, most of it to decompress.
const REQUEST_BYTES: usize = 128 << 10;
const CONNECTIONS: usize = 128;
const HEAD_TIME: Duration = Duration::from_secs(3);
/// Senders give up after ten seconds.
const BODY_TIME: Duration = Duration::from_secs(8);

struct Server {
    intake: RefCell<Intake>,
    bytes_held: Cell<usize>,
}

/// One request's bytes, which count against the allowance until it is dropped.
struct Body<'a> {
    bytes: Vec<u8>,
    held: usize,
    held_by_all: &'a Cell<usize>,
}

type Refusal = (StatusCode, String);

/// Serves on a thread of its own, until the agent ends.
pub(super) fn start(listener: std::net::TcpListener, intake: Intake) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let run = move || tokio::task::LocalSet::new().block_on(&runtime, accept(listener, intake));
    std::thread::Builder::new().name("otlp".into()).spawn(run).map(drop)
}

async fn accept(listener: TcpListener, intake: Intake) {
    let server = Rc::new(Server { intake: RefCell::new(intake), bytes_held: Cell::new(0) });
    let places = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((connection, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let server = server.clone();
        tokio::task::spawn_local(async move {
            let _ = timeout(HEAD_TIME + 2 * BODY_TIME, server.serve(connection)).await;
            drop(place);
        });
    }
}

impl Server {
    async fn serve(&self, connection: TcpStream) {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIME)
            .keep_alive(false)
            .max_buf_size(16 << 10);
        let answer = service_fn(async |request| Ok::<_, Infallible>(self.answer(request).await));
        if let Err(error) = http.serve_connection(TokioIo::new(connection), answer).await
            && error.is_parse()
        {
            tracing::debug!(
                "an OTLP sender does not speak HTTP/1; set it to http/protobuf, not grpc"
            );
            self.intake.borrow().count("otlp_requests");
        }
    }

    async fn answer(&self, mut request: Request<Incoming>) -> Response<Full<Bytes>> {
        let is_sent = |one: &Encoding| header(&request, CONTENT_TYPE).starts_with(one.media_type());
        let sent = [Encoding::Protobuf, Encoding::Json].into_iter().find(is_sent);
        let encoding = sent.unwrap_or(Encoding::Protobuf);
        // This is one of the few statuses after which a sender tries again.
        let too_slow =
            |_| Err((StatusCode::SERVICE_UNAVAILABLE, "the request came too slowly".into()));
        let (status, body) = match timeout(BODY_TIME, self.take(&mut request, sent))
            .await
            .unwrap_or_else(too_slow)
        {
            Ok(response) => (StatusCode::OK, encoding.encode(&response)),
            Err((status, message)) => {
                tracing::debug!("refused an OTLP request: {message}");
                let is_too_large = status == StatusCode::PAYLOAD_TOO_LARGE;
                self.intake.borrow().count(if is_too_large {
                    "otlp_too_large"
                } else {
                    "otlp_requests"
                });
                // Closing with bytes unread would reset the connection, and the answer could be lost.
                let rest = async { while let Some(Ok(_)) = request.body_mut().frame().await {} };
                let _ = timeout(HEAD_TIME, rest).await;
                (status, encoding.encode(&Status { message }))
            }
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(encoding.media_type()));
        response
    }

    async fn take(
        &self,
        request: &mut Request<Incoming>,
        sent: Option<Encoding>,
    ) -> Result<ExportResponse, Refusal> {
        let compression = header(request, CONTENT_ENCODING);
        if request.uri().path() != "/v1/metrics" {
            return Err((StatusCode::NOT_FOUND, "only metrics are taken, at /v1/metrics".into()));
        } else if request.method() != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "send metrics with POST".into()));
        }
        let Some(encoding) = sent.filter(|_| ["", "identity", "gzip"].contains(&&*compression))
        else {
            let remedy = "send application/x-protobuf or application/json, plain or gzipped";
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, remedy.into()));
        };
        let mut body = Body { bytes: Vec::new(), held: 0, held_by_all: &self.bytes_held };
        body.read(request.body_mut(), compression == "gzip").await.map_err(unread)?;
        let added = self.intake.borrow_mut().add_export(encoding, &body.bytes);
        added.map_err(|cause| {
            (
                StatusCode::BAD_REQUEST,
                crate::text::sentence(&format!("the body is no export of metrics: {cause}")),
            )
        })
    }
}

impl Body<'_> {
    async fn read(&mut self, from: &mut Incoming, is_gzipped: bool) -> io::Result<()> {
        self.hold(REQUEST_BYTES)?;
        if !is_gzipped {
            return copy(from, self).await;
        }
        let mut decoder = MultiGzDecoder::new(self);
        copy(from, &mut decoder).await?;
        decoder.try_finish()
    }

    fn hold(&mut self, more: usize) -> io::Result<()> {
        if self.held + more > MOST_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        } else if self.held_by_all.get() + more > MOST_BYTES {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        self.held += more;
        self.held_by_all.update(|all| all + more);
        Ok(())
    }
}

impl Write for Body<'_> {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        self.hold(more.len())?;
        self.bytes.write(more)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Body<'_> {
    fn drop(&mut self) {
        self.held_by_all.update(|all| all - self.held);
    }
}

async fn copy(from: &mut Incoming, to: &mut impl Write) -> io::Result<()> {
    while let Some(frame) = from.frame().await {
        to.write_all(&frame.map_err(io::Error::other)?.into_data().unwrap_or_default())?;
    }
    Ok(())
}

fn header(request: &Request<Incoming>, name: hyper::header::HeaderName) -> String {
    request
        .headers()
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
        .to_lowercase()
}

fn unread(error: io::Error) -> Refusal {
    match error.kind() {
        io::ErrorKind::FileTooLarge => (
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("an export may have {} MiB; send smaller batches", MOST_BYTES >> 20),
        ),
        io::ErrorKind::ResourceBusy => {
            (StatusCode::SERVICE_UNAVAILABLE, "other exports take all the room; try again".into())
        }
        _ => (StatusCode::BAD_REQUEST, format!("cannot read the body: {error}")),
    }
}
