//! Reading agents' next reports once in each batch window.
//!
//! Handled one by one as they come, each report wakes a thread, finds the CPU's caches cold and needs
//! a commit of its own. So agents' sockets are in a second reactor, which is polled only when a window
//! ends, and all that have a report then wake together. `docs/benchmarks/collector.md` has what
//! this saves over plain hyper.

use std::collections::HashMap;
use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Registry, Token};
use patchwatch_service::Pace;

pub(super) struct BatchReactor {
    pub(super) pace: Arc<Pace>,
    registry: Registry,
    sockets: Mutex<HashMap<Token, Readiness>>,
}

#[derive(Default)]
struct Readiness {
    is_readable: bool,
    waker: Option<Waker>,
}

/// A socket's place in the reactor, which it leaves when it is closed or taken back.
pub(super) struct Registration {
    reactor: Arc<BatchReactor>,
    token: Token,
}

const EVENTS_A_POLL: usize = 1024;

impl BatchReactor {
    /// Polls for as long as anyone holds it.
    pub(super) fn start(pace: Arc<Pace>) -> io::Result<Arc<Self>> {
        let mut poll = mio::Poll::new()?;
        let registry = poll.registry().try_clone()?;
        let reactor = Arc::new(Self { pace: pace.clone(), registry, sockets: Mutex::default() });
        let (held, mut events) = (Arc::downgrade(&reactor), Events::with_capacity(EVENTS_A_POLL));
        tokio::spawn(async move {
            while let Some(reactor) = held.upgrade() {
                // A poll that does not wait fails only if it is interrupted, and the next makes up for it.
                let _ = poll.poll(&mut events, Some(Duration::ZERO));
                events
                    .iter()
                    .filter_map(|event| reactor.mark_readable(event.token()))
                    .for_each(Waker::wake);
                if events.iter().count() < EVENTS_A_POLL {
                    tokio::time::sleep_until(pace.next_batch()).await;
                }
            }
        });
        Ok(reactor)
    }

    /// The registration must be dropped before the socket, whose number it goes by.
    pub(super) fn register(self: &Arc<Self>, socket: &TcpStream) -> io::Result<Registration> {
        let number = socket.as_raw_fd();
        let registration =
            Registration { reactor: Arc::clone(self), token: Token(number as usize) };
        self.sockets().insert(registration.token, Readiness::default());
        self.registry.register(&mut SourceFd(&number), registration.token, Interest::READABLE)?;
        Ok(registration)
    }

    fn mark_readable(&self, token: Token) -> Option<Waker> {
        let mut sockets = self.sockets();
        let readiness = sockets.get_mut(&token)?;
        readiness.is_readable = true;
        readiness.waker.take()
    }

    fn sockets(&self) -> MutexGuard<'_, HashMap<Token, Readiness>> {
        self.sockets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Registration {
    /// Ready once for each window in which the socket got bytes, or closed.
    pub(super) fn poll_readable(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut sockets = self.reactor.sockets();
        let readiness = sockets.entry(self.token).or_default();
        if std::mem::take(&mut readiness.is_readable) {
            return Poll::Ready(());
        }
        readiness.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _ = self.reactor.registry.deregister(&mut SourceFd(&(self.token.0 as i32)));
        self.reactor.sockets().remove(&self.token);
    }
}
