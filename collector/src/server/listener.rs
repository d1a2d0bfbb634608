//! Accepting connections, within a limit, with or without TLS, and timing out slow clients.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::Router;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use patchwatch_service::{Pace, Service};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::ServeArgs;
use super::connection::{HEAD_TIMEOUT, serve_http};

pub(super) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    most: u32,
}

/// For a client that does not read its reply.
const UNREAD_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSING_TIMEOUT: Duration = Duration::from_secs(5);

/// Descriptors kept free for the database, webhooks and files.
const SPARE_FILES: u64 = 200;
const FULL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 5\r\nConnection: close\r\n\
    Content-Type: application/problem+json\r\n\r\n{\"type\":\"about:blank\",\
    \"title\":\"Service Unavailable\",\"status\":503,\"detail\":\"the collector has its most \
    connections open; add a collector, or raise --max-connections and the open-file limit\"}";

impl Listener {
    pub(super) async fn bind(args: &ServeArgs) -> anyhow::Result<Self> {
        let listen = &args.listen;
        let address = tokio::net::lookup_host(listen).await.ok().and_then(|mut found| found.next());
        let address = address.ok_or_else(|| {
            anyhow!("--listen {listen:?} is no address; write it as 127.0.0.1:7741")
        })?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        let socket = socket.bind(address).and_then(|()| socket.listen(4096)).map_err(|error| {
            anyhow!("cannot listen on {address}: {error}; stop what is using it, or give another --listen")
        })?;
        let (_, files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, files, files)?;
        let most =
            u64::from(args.max_connections).min(files.saturating_sub(SPARE_FILES)).max(1) as u32;
        Ok(Self { address: socket.local_addr()?, socket, tls: None, most })
    }

    pub(super) fn ip(&self) -> IpAddr {
        self.address.ip()
    }

    pub(super) fn with_tls(self, tls: Option<TlsAcceptor>) -> Self {
        Self { tls, ..self }
    }

    /// Where this machine reaches the collector.
    pub(super) fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("{}://{address}", if self.tls.is_some() { "https" } else { "http" })
    }

    /// Serves until `closing`, and then lets the requests in hand finish.
    pub(super) async fn serve(
        self,
        router: Router,
        service: Service,
        closing: CancellationToken,
    ) -> std::io::Result<()> {
        let metrics = service.telemetry;
        let room = Arc::new(Semaphore::new(self.most as usize));
        while let Some(accepted) = closing.run_until_cancelled(self.socket.accept()).await {
            let Ok((mut stream, _)) = accepted else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let Ok(place) = room.clone().try_acquire_owned() else {
                metrics.refuse("too_many_connections");
                if self.tls.is_none() {
                    let _ = tokio::time::timeout(Duration::from_millis(10), stream.write_all(FULL))
                        .await;
                }
                continue;
            };
            let (tls, router, closing) = (self.tls.clone(), router.clone(), closing.child_token());
            let (open, pace) = (metrics.connections.clone(), service.pace.clone());
            tokio::spawn(async move {
                open.inc();
                serve_connection(stream, tls, router, &pace, closing).await;
                open.dec();
                drop(place);
            });
        }
        drop(self.socket);
        let _ = tokio::time::timeout(CLOSING_TIMEOUT, room.acquire_many(self.most)).await;
        Ok(())
    }
}

async fn serve_connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    pace: &Pace,
    closing: CancellationToken,
) {
    let _ = stream.set_nodelay(true);
    let unread_ms = UNREAD_TIMEOUT.as_millis() as u32;
    let _ = nix::sys::socket::setsockopt(
        &stream,
        nix::sys::socket::sockopt::TcpUserTimeout,
        &unread_ms,
    );

    let Some(tls) = tls else {
        return serve_http(stream, router, pace, closing).await;
    };
    // Boxed, so that connections without TLS do not carry its state.
    Box::pin(async {
        if let Ok(Ok(stream)) = tokio::time::timeout(HEAD_TIMEOUT, tls.accept(stream)).await {
            serve_http(stream, router, pace, closing).await;
        }
    })
    .await;
}
