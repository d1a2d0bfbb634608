//! Waiting for agents' next reports on a beat.
//!
//! Handled one by one as they come, each report wakes a thread, finds the CPU's caches cold and needs
//! a commit of its own. So a socket between reports leaves the runtime's reactor for one that is only
//! looked at on the beat, and all that have a report then wake together.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Registry, Token};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use crate::context::Pace;

pub(super) struct Beat {
    pub(super) pace: Arc<Pace>,
    registry: Registry,
    resting: Mutex<HashMap<Token, oneshot::Sender<()>>>,
}

/// A TCP stream that can leave the reactor. It is empty while it has.
pub(super) struct Wire(Option<TcpStream>);

/// Forgets a socket, however the wait for it ends.
struct Place<'a>(&'a Beat, RawFd);

const EVENTS_A_LOOK: usize = 1024;

impl Beat {
    /// Beats for as long as anyone holds it.
    pub(super) fn start(pace: Arc<Pace>) -> io::Result<Arc<Self>> {
        let mut poll = mio::Poll::new()?;
        let registry = poll.registry().try_clone()?;
        let beat = Arc::new(Self { pace: pace.clone(), registry, resting: Mutex::default() });
        let (held, mut events) = (Arc::downgrade(&beat), Events::with_capacity(EVENTS_A_LOOK));
        tokio::spawn(async move {
            while let Some(beat) = held.upgrade() {
                // A look that does not wait fails only if it is interrupted, and the next makes up for it.
                let _ = poll.poll(&mut events, Some(Duration::ZERO));
                for waker in events.iter().filter_map(|event| beat.resting().remove(&event.token()))
                {
                    let _ = waker.send(());
                }
                if events.iter().count() < EVENTS_A_LOOK {
                    tokio::time::sleep_until(pace.next_beat()).await;
                }
            }
        });
        Ok(beat)
    }

    /// Returns at the first beat at which `wire` has bytes, or has closed. If this fails or is
    /// cancelled, the wire is closed.
    pub(super) async fn rest(&self, wire: &mut Wire) -> io::Result<()> {
        let socket = wire.0.take().ok_or(io::ErrorKind::NotConnected)?.into_std()?;
        let (place, (waker, woken)) = (Place(self, socket.as_raw_fd()), oneshot::channel());
        self.resting().insert(place.token(), waker);
        self.registry.register(&mut SourceFd(&place.1), place.token(), Interest::READABLE)?;
        let _ = woken.await;
        drop(place);
        wire.0 = Some(TcpStream::from_std(socket)?);
        Ok(())
    }

    fn resting(&self) -> MutexGuard<'_, HashMap<Token, oneshot::Sender<()>>> {
        self.resting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Place<'_> {
    fn token(&self) -> Token {
        Token(self.1 as usize)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.resting().remove(&self.token());
        let _ = self.0.registry.deregister(&mut SourceFd(&self.1));
    }
}

impl Wire {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self(Some(stream))
    }

    fn stream(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        self.0.as_mut().map(Pin::new).ok_or(io::ErrorKind::NotConnected.into())
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream()?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream()?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream()?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream()?.poll_shutdown(context)
    }
}
