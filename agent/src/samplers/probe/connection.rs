//! A probe's socket, TCP or Unix, with TLS on request and a deadline for each reply.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustls::{ClientConnection, StreamOwned};

use super::target::ProbeTarget;

/// No reply to a login or a ping is longer. A wrong port's bytes often read as a huge length.
const REPLY_BYTES: usize = 64 << 10;

trait ProbeSocket: Read + Write {}
impl<T: Read + Write> ProbeSocket for T {}

/// No connection was made, so the server cannot count this attempt as a failed login.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unreachable(String);

pub(super) struct Connection {
    socket: BufReader<Box<dyn ProbeSocket>>,
    timeout: Duration,
    deadline: Instant,
}

impl Connection {
    pub(super) fn open(target: &ProbeTarget) -> io::Result<Self> {
        Self::open_at(&target.host, target)
    }

    pub(super) fn open_at(host: &str, target: &ProbeTarget) -> io::Result<Self> {
        let socket = connect(host, target).map_err(|error| {
            let port = if target.is_unix() { String::new() } else { format!(":{}", target.port) };
            let words = format!("cannot connect to {host}{port}: {error}");
            io::Error::new(error.kind(), Unreachable(words))
        })?;
        Ok(Self {
            socket: BufReader::new(socket),
            timeout: target.timeout,
            deadline: Instant::now() + target.timeout,
        })
    }

    /// Starts TLS, if the target asks for it. Whatever was read ahead in the clear is dropped.
    pub(super) fn start_tls(&mut self, target: &ProbeTarget) -> io::Result<()> {
        let Some(config) = &target.tls else { return Ok(()) };
        let name = target.host.clone().try_into();
        let name =
            name.map_err(|_| unsupported("the host's name is not one that TLS can check"))?;
        let client = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
        let plain = std::mem::replace(self.socket.get_mut(), Box::new(io::empty()));
        self.socket = BufReader::new(Box::new(StreamOwned::new(client, plain)));
        Ok(())
    }

    /// Sends a request, and starts the clock for its reply.
    pub(super) fn send(&mut self, request: &[u8]) -> io::Result<()> {
        self.deadline = Instant::now() + self.timeout;
        self.socket.get_mut().write_all(request)?;
        self.socket.get_mut().flush()
    }

    /// Waits for the server's first byte without consuming it, and then restarts the timeout.
    pub(super) fn await_first_byte(&mut self) -> io::Result<()> {
        self.socket.fill_buf()?;
        self.deadline = Instant::now() + self.timeout;
        Ok(())
    }

    pub(super) fn receive(&mut self, length: usize) -> io::Result<Vec<u8>> {
        if length > REPLY_BYTES {
            return Err(garbled());
        }
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            if Instant::now() > self.deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let arrived = match self.socket.fill_buf() {
                Ok([]) => return Err(io::Error::other("the server closed the connection")),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                other => other?,
            };
            let wanted = arrived.len().min(length - bytes.len());
            bytes.extend_from_slice(&arrived[..wanted]);
            self.socket.consume(wanted);
        }
        Ok(bytes)
    }

    pub(super) fn receive_line(&mut self, most: usize) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            if line.len() == most {
                return Err(garbled());
            }
            line.extend(self.receive(1)?);
        }
        Ok(line)
    }

    pub(super) fn receive_array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.receive(N)?.try_into().map_err(|_| garbled())
    }
}

pub(super) fn is_unreachable(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Unreachable>())
}

pub(super) fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock)
}

pub(super) fn garbled() -> io::Error {
    let problem = "the reply is not in the protocol that the probe's URL names";
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

/// The probe supports none of the server's login methods.
pub(super) fn unsupported(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, problem.into())
}

/// The server refused, and will keep refusing until someone changes the login or its rights.
pub(super) fn refused(words: &[u8]) -> io::Error {
    said(io::ErrorKind::PermissionDenied, words)
}

/// The server is starting, stopping or full.
pub(super) fn busy(words: &[u8]) -> io::Error {
    said(io::ErrorKind::ResourceBusy, words)
}

fn said(kind: io::ErrorKind, words: &[u8]) -> io::Error {
    io::Error::new(kind, format!("the server says: {}", String::from_utf8_lossy(words).trim()))
}

fn connect(host: &str, target: &ProbeTarget) -> io::Result<Box<dyn ProbeSocket>> {
    let timeout = Some(target.timeout);
    if target.is_unix() {
        let socket = UnixStream::connect(host)?;
        socket.set_read_timeout(timeout)?;
        socket.set_write_timeout(timeout)?;
        return Ok(Box::new(socket));
    }
    let mut socket = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in (host, target.port).to_socket_addrs()? {
        socket =
            socket.or_else(|_: io::Error| TcpStream::connect_timeout(&address, target.timeout));
    }
    let socket = socket?;
    socket.set_nodelay(true)?;
    // Only keepalives can detect that a server was reset before it sent anything.
    rustix::net::sockopt::set_socket_keepalive(&socket, true)?;
    rustix::net::sockopt::set_tcp_keepidle(&socket, Duration::from_secs(30))?;
    socket.set_read_timeout(timeout)?;
    socket.set_write_timeout(timeout)?;
    Ok(Box::new(socket))
}
