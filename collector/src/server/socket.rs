//! A TCP stream that moves between the runtime's reactor and the batch reactor.
//!
//! It stays with the batch reactor for as long as each request has arrived whole and each reply fits the
//! socket's buffer. A report then costs one read and one write.

use std::io::{
    ErrorKind, Read, Write, {self},
};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::reactor::{BatchReactor, Registration};

pub(super) struct BatchedSocket {
    place: Place,
    /// Whether bytes that have yet to come can wait for the end of a batch window.
    may_wait: bool,
}

enum Place {
    Runtime(TcpStream),
    Reactor(Batched),
    /// A move failed.
    Closed,
}

struct Batched {
    registration: Registration,
    socket: std::net::TcpStream,
    /// The last read emptied the socket, so the registration will be told of any more.
    drained: bool,
}

impl BatchedSocket {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { place: Place::Runtime(stream), may_wait: false }
    }

    /// Lets reads wait for the end of the batch window, until [`Self::stop_waiting`]. If this fails, the socket is closed.
    pub(super) fn wait_for_window(&mut self, reactor: &Arc<BatchReactor>) -> io::Result<()> {
        self.place = match std::mem::replace(&mut self.place, Place::Closed) {
            Place::Runtime(stream) => {
                let socket = stream.into_std()?;
                Place::Reactor(Batched {
                    registration: reactor.register(&socket)?,
                    socket,
                    drained: false,
                })
            }
            other => other,
        };
        self.may_wait = true;
        Ok(())
    }

    pub(super) fn stop_waiting(&mut self) {
        self.may_wait = false;
    }

    pub(super) fn is_batched(&self) -> bool {
        matches!(self.place, Place::Reactor(_))
    }

    fn in_runtime(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        self.place = match std::mem::replace(&mut self.place, Place::Closed) {
            Place::Reactor(Batched { registration, socket, .. }) => {
                drop(registration);
                Place::Runtime(TcpStream::from_std(socket)?)
            }
            other => other,
        };
        match &mut self.place {
            Place::Runtime(stream) => Ok(Pin::new(stream)),
            _ => Err(ErrorKind::NotConnected.into()),
        }
    }
}

impl AsyncRead for BatchedSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while let Place::Reactor(Batched { registration, socket, drained }) = &mut this.place {
            if *drained && this.may_wait {
                ready!(registration.poll_readable(context));
            }
            match socket.read(buffer.initialize_unfilled()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => *drained = true,
                read => {
                    buffer.advance(read?);
                    *drained = buffer.remaining() > 0;
                    return Poll::Ready(Ok(()));
                }
            }
            if !this.may_wait {
                break;
            }
        }
        this.in_runtime()?.poll_read(context, buffer)
    }
}

impl AsyncWrite for BatchedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let Place::Reactor(Batched { socket, .. }) = &mut self.place {
            match socket.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
        self.in_runtime()?.poll_write(context, bytes)
    }

    /// A TCP stream holds nothing back.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.in_runtime()?.poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// Each side in turn sends a piece, from one byte to more than a socket holds, and the socket
    /// waits for the window or not, at random.
    #[tokio::test]
    async fn every_byte_arrives_wherever_the_socket_is() {
        let pace = Arc::new(patchwatch_service::Pace::default());
        pace.observe(100);
        let (reactor, mut rng) = (BatchReactor::start(pace).unwrap(), fastrand::Rng::with_seed(3));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut socket = BatchedSocket::new(listener.accept().await.unwrap().0);
        for round in 0..60 {
            let sent = vec![round; rng.choice([1, 4096, 5000, 8 << 20]).unwrap()];
            let (mut heard, mut echo) = (vec![0; sent.len()], vec![0; sent.len()]);
            if rng.u8(..4) > 0 {
                socket.wait_for_window(&reactor).unwrap();
            }
            let serve = async {
                let (first, rest) = heard.split_at_mut(sent.len().min(4096));
                socket.read_exact(first).await?;
                if rng.bool() {
                    socket.stop_waiting();
                }
                socket.read_exact(rest).await?;
                socket.write_all(&heard).await
            };
            let ask = async {
                peer.write_all(&sent).await?;
                peer.read_exact(&mut echo).await
            };
            tokio::try_join!(serve, ask).unwrap();
            assert!(echo == sent, "round {round}");
        }
        socket.wait_for_window(&reactor).unwrap();
        drop(peer);
        assert_eq!(socket.read(&mut [0; 8]).await.unwrap(), 0);
    }
}
