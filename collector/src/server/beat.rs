//! Waiting for agents' next reports on a beat.
//!
//! Handled one by one as they come, each report wakes a thread, finds the CPU's caches cold and needs
//! a commit of its own. So agents' sockets are in a reactor that is only looked at on the beat, and all
//! that have a report then wake together.

use std::collections::HashMap;
use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Registry, Token};

use crate::context::Pace;

pub(super) struct Beat {
    pub(super) pace: Arc<Pace>,
    registry: Registry,
    bells: Mutex<HashMap<Token, Bell>>,
}

#[derive(Default)]
struct Bell {
    rang: bool,
    listener: Option<Waker>,
}

/// A socket's place in the beat's reactor, which it leaves when it is closed or taken back.
pub(super) struct Seat {
    beat: Arc<Beat>,
    token: Token,
}

const EVENTS_A_LOOK: usize = 1024;

impl Beat {
    /// Beats for as long as anyone holds it.
    pub(super) fn start(pace: Arc<Pace>) -> io::Result<Arc<Self>> {
        let mut poll = mio::Poll::new()?;
        let registry = poll.registry().try_clone()?;
        let beat = Arc::new(Self { pace: pace.clone(), registry, bells: Mutex::default() });
        let (held, mut events) = (Arc::downgrade(&beat), Events::with_capacity(EVENTS_A_LOOK));
        tokio::spawn(async move {
            while let Some(beat) = held.upgrade() {
                // A look that does not wait fails only if it is interrupted, and the next makes up for it.
                let _ = poll.poll(&mut events, Some(Duration::ZERO));
                events.iter().filter_map(|event| beat.ring(event.token())).for_each(Waker::wake);
                if events.iter().count() < EVENTS_A_LOOK {
                    tokio::time::sleep_until(pace.next_beat()).await;
                }
            }
        });
        Ok(beat)
    }

    /// The seat must be dropped before the socket, whose number it goes by.
    pub(super) fn seat(self: &Arc<Self>, socket: &TcpStream) -> io::Result<Seat> {
        let number = socket.as_raw_fd();
        let seat = Seat { beat: Arc::clone(self), token: Token(number as usize) };
        self.bells().insert(seat.token, Bell::default());
        self.registry.register(&mut SourceFd(&number), seat.token, Interest::READABLE)?;
        Ok(seat)
    }

    fn ring(&self, token: Token) -> Option<Waker> {
        let mut bells = self.bells();
        let bell = bells.get_mut(&token)?;
        bell.rang = true;
        bell.listener.take()
    }

    fn bells(&self) -> MutexGuard<'_, HashMap<Token, Bell>> {
        self.bells.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Seat {
    /// Ready once for each beat before which the socket got bytes, or closed.
    pub(super) fn poll_rang(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut bells = self.beat.bells();
        let bell = bells.entry(self.token).or_default();
        if std::mem::take(&mut bell.rang) {
            return Poll::Ready(());
        }
        bell.listener = Some(context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let _ = self.beat.registry.deregister(&mut SourceFd(&(self.token.0 as i32)));
        self.beat.bells().remove(&self.token);
    }
}
