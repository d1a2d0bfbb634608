//! A TCP stream that moves between the runtime's reactor and the beat's.
//!
//! It stays with the beat for as long as each request has arrived whole and each reply fits the
//! socket's buffer. A report then costs one read and one write.

use std::io::{self, ErrorKind, Read, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::beat::{Beat, Seat};

pub(super) struct Wire {
    place: Place,
    /// Whether bytes that have yet to come can wait for a beat.
    patient: bool,
}

enum Place {
    Runtime(TcpStream),
    Beat(Seated),
    /// A move failed.
    Closed,
}

struct Seated {
    seat: Seat,
    socket: std::net::TcpStream,
    /// The last read emptied the socket, so the seat will be told of any more.
    drained: bool,
}

impl Wire {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { place: Place::Runtime(stream), patient: false }
    }

    /// Lets reads wait for the beat, until [`Self::hurry`]. If this fails, the wire is closed.
    pub(super) fn rest(&mut self, beat: &Arc<Beat>) -> io::Result<()> {
        self.place = match std::mem::replace(&mut self.place, Place::Closed) {
            Place::Runtime(stream) => {
                let socket = stream.into_std()?;
                Place::Beat(Seated { seat: beat.seat(&socket)?, socket, drained: false })
            }
            other => other,
        };
        self.patient = true;
        Ok(())
    }

    pub(super) fn hurry(&mut self) {
        self.patient = false;
    }

    pub(super) fn is_seated(&self) -> bool {
        matches!(self.place, Place::Beat(_))
    }

    fn in_runtime(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        self.place = match std::mem::replace(&mut self.place, Place::Closed) {
            Place::Beat(Seated { seat, socket, .. }) => {
                drop(seat);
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

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let wire = self.get_mut();
        while let Place::Beat(Seated { seat, socket, drained }) = &mut wire.place {
            if *drained && wire.patient {
                ready!(seat.poll_rang(context));
            }
            match socket.read(buffer.initialize_unfilled()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => *drained = true,
                read => {
                    buffer.advance(read?);
                    *drained = buffer.remaining() > 0;
                    return Poll::Ready(Ok(()));
                }
            }
            if !wire.patient {
                break;
            }
        }
        wire.in_runtime()?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let Place::Beat(Seated { socket, .. }) = &mut self.place {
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

    /// Each side in turn sends a piece, from one byte to more than a socket holds, and the wire
    /// rests or hurries at random.
    #[tokio::test]
    async fn every_byte_arrives_wherever_the_wire_is() {
        let pace = Arc::new(crate::context::Pace::default());
        pace.observe(100);
        let (beat, mut rng) = (Beat::start(pace).unwrap(), fastrand::Rng::with_seed(3));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut wire = Wire::new(listener.accept().await.unwrap().0);
        for round in 0..60 {
            let sent = vec![round; rng.choice([1, 4096, 5000, 8 << 20]).unwrap()];
            let (mut heard, mut echo) = (vec![0; sent.len()], vec![0; sent.len()]);
            if rng.u8(..4) > 0 {
                wire.rest(&beat).unwrap();
            }
            let serve = async {
                let (first, rest) = heard.split_at_mut(sent.len().min(4096));
                wire.read_exact(first).await?;
                if rng.bool() {
                    wire.hurry();
                }
                wire.read_exact(rest).await?;
                wire.write_all(&heard).await
            };
            let ask = async {
                peer.write_all(&sent).await?;
                peer.read_exact(&mut echo).await
            };
            tokio::try_join!(serve, ask).unwrap();
            assert!(echo == sent, "round {round}");
        }
        wire.rest(&beat).unwrap();
        drop(peer);
        assert_eq!(wire.read(&mut [0; 8]).await.unwrap(), 0);
    }
}
