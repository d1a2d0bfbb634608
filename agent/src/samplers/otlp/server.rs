//! OTLP's HTTP side: one request at a time, each on a connection of its own, which bounds the memory.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use flate2::read::MultiGzDecoder;

use super::messages::{Encoding, ExportResponse, Status};

/// Of a body, after decompression.
const MOST_BYTES: u64 = 2 << 20;
const MOST_HEAD_BYTES: u64 = 16 << 10;
/// A request that takes longer would hold up the others, whose senders give up after ten seconds.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Refusal {
    status: &'static str,
    pub(super) why: String,
}

pub(super) trait Exports {
    fn take(&self, encoding: Encoding, body: &[u8]) -> anyhow::Result<ExportResponse>;
    fn count_refused(&self, refusal: &Refusal);
}

/// A connection whose reads all end by one deadline.
struct Timed<'a>(&'a TcpStream, Instant);

pub(super) fn serve(listener: &TcpListener, exports: &impl Exports) {
    for connection in listener.incoming() {
        match connection {
            // A sender that hung up learns nothing from an error, and sends again.
            Ok(connection) => drop(answer(&connection, exports)),
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

fn answer(mut connection: &TcpStream, exports: &impl Exports) -> io::Result<()> {
    connection.set_write_timeout(Some(PATIENCE))?;
    let mut reader = BufReader::new(Timed(connection, Instant::now() + PATIENCE));
    // A check that the port is open is no request.
    if reader.fill_buf()?.is_empty() {
        return Ok(());
    }
    let mut encoding = Encoding::Protobuf;
    let taken = read_request(&mut reader, &mut encoding).and_then(|body| {
        exports.take(encoding, &body).map_err(|cause| {
            refusal("400 Bad Request", format!("the body is no export of metrics: {cause}"))
        })
    });
    let (status, body) = match taken {
        Ok(response) => ("200 OK", encoding.encode(&response)),
        Err(refusal) => {
            exports.count_refused(&refusal);
            (refusal.status, encoding.encode(&Status { message: refusal.why }))
        }
    };
    let (kind, length) = (encoding.media_type(), body.len());
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    connection.write_all(&[head.as_bytes(), &body].concat())?;
    connection.shutdown(Shutdown::Write)?;
    // Closing with bytes unread would reset the connection, and the answer could be lost.
    if status != "200 OK" { io::copy(&mut reader, &mut io::sink()).map(drop) } else { Ok(()) }
}

/// Returns the body. `encoding` is set as soon as it is known, since a refusal is written in it.
fn read_request(
    reader: &mut BufReader<Timed>,
    encoding: &mut Encoding,
) -> Result<Vec<u8>, Refusal> {
    let (mut head, mut limited) = (Vec::new(), reader.by_ref().take(MOST_HEAD_BYTES));
    while !head.ends_with(b"\r\n\r\n") && limited.read_until(b'\n', &mut head).map_err(unread)? > 0
    {
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    if !request.parse(&head).is_ok_and(|parsed| parsed.is_complete()) {
        return Err(refusal(
            "400 Bad Request",
            "that is not HTTP/1; set the exporter's protocol to http/protobuf, not grpc",
        ));
    }
    let header = |name: &str| {
        let found = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found
            .map(|header| String::from_utf8_lossy(header.value).trim().to_lowercase())
            .unwrap_or_default()
    };
    let is_sent = |one: &Encoding| header("content-type").starts_with(one.media_type());
    let sent = [Encoding::Protobuf, Encoding::Json].into_iter().find(is_sent);
    *encoding = sent.unwrap_or(Encoding::Protobuf);
    if request.path.and_then(|path| path.split('?').next()) != Some("/v1/metrics") {
        return Err(refusal("404 Not Found", "only metrics are taken, at /v1/metrics"));
    } else if request.method != Some("POST") {
        return Err(refusal("405 Method Not Allowed", "send metrics with POST"));
    } else if sent.is_none() || !["", "identity", "gzip"].contains(&&*header("content-encoding")) {
        return Err(refusal(
            "415 Unsupported Media Type",
            "send application/x-protobuf or application/json, plain or gzipped",
        ));
    }
    if header("expect") == "100-continue" {
        let mut connection = reader.get_ref().0;
        connection.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").map_err(unread)?;
    }
    let length = header("content-length").parse().unwrap_or(0);
    let mut source: Box<dyn Read> = match &*header("transfer-encoding") {
        "chunked" => Box::new(chunked_transfer::Decoder::new(reader.take(2 * MOST_BYTES))),
        _ => Box::new(reader.take(length)),
    };
    let is_gzipped = header("content-encoding") == "gzip";
    if is_gzipped {
        source = Box::new(MultiGzDecoder::new(source));
    }
    let mut body = Vec::new();
    source.take(MOST_BYTES + 1).read_to_end(&mut body).map_err(unread)?;
    if body.len() as u64 > MOST_BYTES {
        return Err(refusal(
            "413 Content Too Large",
            format!("an export may have {MOST_BYTES} bytes; send smaller batches"),
        ));
    } else if !is_gzipped && (body.len() as u64) < length {
        return Err(unread(io::ErrorKind::UnexpectedEof.into()));
    }
    Ok(body)
}

fn refusal(status: &'static str, why: impl Into<String>) -> Refusal {
    Refusal { status, why: why.into() }
}

fn unread(error: io::Error) -> Refusal {
    match error.kind() {
        // This is one of the few statuses after which a sender tries again.
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
            refusal("503 Service Unavailable", "the request came too slowly")
        }
        _ => refusal("400 Bad Request", format!("cannot read the body: {error}")),
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.1.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        self.0.set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?))?;
        self.0.read(buffer)
    }
}
