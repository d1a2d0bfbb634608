//! Client latency from requests of the agent's own, sent at a fixed rate.

mod aerospike;
mod connection;
mod http;
mod mongodb;
mod mysql;
mod postgres;
mod redis;
mod retry;
mod synchronous;
mod target;

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Context;
use connection::{Connection, is_timeout};
use parking_lot::Mutex;
use patchwatch_proto::{Source, Unavailable};
use retry::{LONGEST_AFTER_STALL, Retry, SOON};
use target::ProbeTarget;

use super::hooks::Hooks;
use super::roles::Replication;
use super::timings::{StreamId, Timings};
use super::{HostSample, Sampler, unavailable};
use crate::config::AgentConfig;
use crate::text;

/// A server that refuses to tell its role is not asked again for this long.
const ASK_AGAIN: Duration = Duration::from_secs(300);

/// A logged-in connection to one kind of database.
trait Session {
    /// Makes the cheapest request that the database itself answers.
    fn ping(&mut self) -> io::Result<()>;

    fn version(&self) -> Option<&str> {
        None
    }

    /// Asks for what any login may see. After an error the session is of no more use.
    fn replication(&mut self) -> io::Result<Replication> {
        Ok(Replication::default())
    }
}

pub(super) struct Probe {
    name: String,
    id: StreamId,
    results: Arc<Mutex<Results>>,
    port: u16,
    hooks: Option<Hooks>,
}

#[derive(Default)]
struct Results {
    timings: Timings,
    /// The first failure since the last success.
    failure: Option<String>,
    version: Option<String>,
    replication: Replication,
}

impl Probe {
    pub(super) fn start(
        setting: &str,
        config: &AgentConfig,
        hooks: Option<Hooks>,
    ) -> anyhow::Result<Self> {
        let (name, url) = setting.split_once('=').unwrap_or_default();
        // Without its name, the setting starts with a URL, which may hold a password.
        let named = !name.is_empty() && !name.contains([':', '@']) && name.len() <= 100;
        anyhow::ensure!(named, "write --probe NAME=URL, such as cache=redis://127.0.0.1:6379");
        let name = text::name(name);
        let target = ProbeTarget::parse(url, config.probe_timeout);
        let target = target.with_context(|| format!("--probe {name}"))?;
        let about = target.about.clone().or_else(|| config.about.clone());
        let results = Arc::new(Mutex::new(Results::default()));
        let (into, period) = (Arc::downgrade(&results), config.probe_period);
        // Only a local database is asked for its role. A remote host's role comes from that host's own agent.
        let (port, ask_every) =
            (target.port, about.is_none().then_some((config.interval / 2).max(SOON)));
        std::thread::Builder::new()
            .name("probe".into())
            .spawn(move || run(&target, period, ask_every, &into))?;
        let id = StreamId { name, about, ..StreamId::default() };
        Ok(Self { name: format!("probe.{}", id.name), id, results, port, hooks })
    }
}

impl Sampler for Probe {
    fn name(&self) -> &str {
        &self.name
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        self.each_second();
        let mut results = self.results.lock();
        sample.measurements.streams.extend(results.timings.take(&self.id, Source::Probe));
        if let Some(version) = &results.version {
            sample.host.context.insert(format!("{}.version", self.name), version.clone());
        }
        // For a local database, use its name rather than the probe's, so that it does not get two roles.
        let local = sample.databases.iter().find(|database| database.port == Some(self.port));
        let known = sample
            .replication
            .entry(local.map_or(&self.id.name, |database| &database.name).clone())
            .or_default();
        known.role = known.role.or(results.replication.role);
        known.cluster = known.cluster.take().or(results.replication.cluster.clone());
        // Once the server stops answering, its last replication state is out of date.
        if results.failure.is_some() {
            (results.replication.is_running, results.replication.lag_ms) = (None, None);
        }
        known.is_running = known.is_running.or(results.replication.is_running);
        known.needed_standbys.clone_from(&results.replication.needed_standbys);
        known.lag_ms = results.replication.lag_ms;
        let remedy = "check that the database runs, and the probe's address and login; a refused \
                      login is seldom tried again, so restart the agent once it is fixed";
        results.failure.as_ref().map_or(Ok(()), |failure| Err(unavailable(failure, remedy)))
    }

    fn each_second(&mut self) {
        let replicas = self.results.lock().replication.replicas.clone();
        self.hooks.iter().for_each(|hooks| hooks.set_replicas(&self.name, replicas.clone()));
    }
}

fn run(
    target: &ProbeTarget,
    period: Duration,
    ask_every: Option<Duration>,
    results: &Weak<Mutex<Results>>,
) {
    let mut session: Option<Box<dyn Session>> = None;
    let mut due = Instant::now();
    let (mut login, mut ask_at, mut blocked) = (Login::new(target), due, 0);
    loop {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let Some(results) = results.upgrade() else { return };
        let mut began = Instant::now();
        let mut outcome = Ok(());
        if session.is_none() && login.is_due() {
            outcome = login.attempt().map(|new| {
                results.lock().version = new.version().map(text::name);
                session = Some(new);
                // The time taken to connect and log in is not recorded as latency.
                began = Instant::now();
            });
        }
        let outcome = outcome.and_then(|()| match &mut session {
            Some(session) => session.ping(),
            None => Err(io::ErrorKind::NotConnected.into()),
        });
        if outcome.is_err() {
            session = None;
        }
        match outcome {
            // A wrong password says nothing about the server's health, and neither does a request that was never sent.
            Err(error) if login.is_in_long_backoff() && !is_timeout(&error) => {
                results.lock().failure.get_or_insert_with(|| error.to_string());
            }
            outcome => results.lock().add(outcome, began.elapsed(), period),
        }
        if let Some((open, every)) = session.as_mut().zip(ask_every).filter(|_| began >= ask_at) {
            match open.replication() {
                Ok(replication) => {
                    (results.lock().replication, ask_at, blocked) = (replication, began + every, 0)
                }
                Err(error) => {
                    tracing::debug!(
                        "cannot ask {}:{} for its role: {error}; set --label role=...",
                        target.host,
                        target.port
                    );
                    // A server that went away, as in a switchover, is asked as soon as it is back.
                    let is_refusal = error.kind() == io::ErrorKind::PermissionDenied;
                    (session, login.next) = (None, began);
                    // A query that hangs may occupy one of the server's connections forever, so
                    // each timeout doubles the wait before the next query.
                    blocked = (blocked + u32::from(is_timeout(&error))).min(16);
                    ask_at = began + if is_refusal { ASK_AGAIN } else { every * (1 << blocked) };
                    let known = &mut results.lock().replication;
                    (known.is_running, known.lag_ms) = (None, None);
                }
            }
        }
        let slots = due.elapsed().as_nanos() / period.as_nanos() + 1;
        due += period * slots as u32;
    }
}

/// Logs in, no sooner than [`Retry`] allows.
struct Login<'a> {
    target: &'a ProbeTarget,
    retry: Retry,
    next: Instant,
    tried_at: Instant,
    tried_password: Option<String>,
    /// A connection that a hung server has not yet greeted.
    waiting: Option<Connection>,
}

impl<'a> Login<'a> {
    fn new(target: &'a ProbeTarget) -> Self {
        let now = Instant::now();
        Self {
            target,
            retry: Retry::default(),
            next: now,
            tried_at: now,
            tried_password: None,
            waiting: None,
        }
    }

    /// The last attempt failed, and the next is far off.
    fn is_in_long_backoff(&self) -> bool {
        self.next - self.tried_at > LONGEST_AFTER_STALL
    }

    /// A new password in `password_file` cuts the wait short.
    fn is_due(&self) -> bool {
        let is_new = |password| password != self.tried_password;
        Instant::now() >= self.next
            || self.tried_at.elapsed() >= SOON && self.target.password().is_ok_and(is_new)
    }

    fn attempt(&mut self) -> io::Result<Box<dyn Session>> {
        (self.tried_at, self.tried_password) =
            (Instant::now(), self.target.password().unwrap_or_default());
        // Some servers refuse only the first request.
        let session =
            self.target.connect(&mut self.waiting).and_then(|mut new| new.ping().map(|()| new));
        self.next = match &session {
            Ok(_) => {
                self.retry = Retry::default();
                self.tried_at + SOON
            }
            Err(_) if self.waiting.is_some() => self.tried_at,
            Err(error) => {
                self.tried_at + self.retry.wait_after(error, self.target.counts_handshakes())
            }
        };
        session
    }
}

impl Results {
    /// A request that overruns its period holds up those due meanwhile. They are recorded with
    /// the waits that they would have had, or a stall would count as one slow request.
    fn add(&mut self, outcome: io::Result<()>, took: Duration, period: Duration) {
        match outcome {
            Ok(()) => self.failure = None,
            Err(error) if is_timeout(&error) => {
                self.timings.timeouts += 1;
                self.failure.get_or_insert_with(|| "no reply within --probe-timeout".into());
            }
            Err(error) => {
                self.timings.errors += 1;
                self.failure.get_or_insert_with(|| error.to_string());
                return;
            }
        }
        for waited in std::iter::successors(Some(took), |waited| waited.checked_sub(period)) {
            self.timings.record(waited.as_nanos() as u64, 1.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use patchwatch_proto::Histogram;

    use super::*;

    #[test]
    fn a_hung_mysql_times_out_at_every_try_on_one_connection() {
        let hung = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("mysql://probe@{}", hung.local_addr().unwrap());
        let target = ProbeTarget::parse(&url, Duration::from_millis(5)).unwrap();
        let mut login = Login::new(&target);
        for _ in 0..20 {
            assert!(login.is_due() && login.attempt().is_err_and(|error| is_timeout(&error)));
        }
        hung.set_nonblocking(true).unwrap();
        assert_eq!(hung.incoming().map_while(Result::ok).count(), 1);
    }

    #[test]
    fn a_stall_counts_for_every_request_that_it_held_up() {
        let (mut results, ms) = (Results::default(), Duration::from_millis);
        (0..10).for_each(|_| results.add(Ok(()), ms(1), ms(100)));
        results.add(Err(io::ErrorKind::TimedOut.into()), ms(1950), ms(100));
        results.add(Err(io::ErrorKind::ConnectionRefused.into()), ms(1), ms(100));
        let stream = results.timings.take(&StreamId::default(), Source::Probe).unwrap();
        let histogram = Histogram::decode(&stream.histogram).unwrap();
        assert_eq!((histogram.count(), stream.timeouts, stream.errors), (30, 1, 1));
        assert!((histogram.quantile_us(0.5).unwrap() / 450_000.0 - 1.0).abs() < 0.01);
    }
}
