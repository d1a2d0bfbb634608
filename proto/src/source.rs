//! The table of sources: who can have timed a stream.

use strum::VariantArray;

/// Where a stream's timings were taken. The order is that of trust: what a client saw leads a
/// verdict before what the server saw. A variant's name in snake case is its text on the wire.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::EnumString,
    strum::IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    /// By the application, and sent as StatsD timers.
    Statsd,
    /// By the application, and written to an HdrHistogram interval log.
    HdrLog,
    /// By the application, and sent to an agent as OpenTelemetry histograms.
    Otlp,
    /// By the application or an exporter, and read from a Prometheus by the collector.
    Prometheus,
    /// In the database host's kernel, from request to first reply byte.
    Server,
    /// By the agent, on requests of its own.
    Probe,
}

impl Source {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The text of `Stream.source`.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// `None` for a source that only a newer release knows.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }

    /// Whether its timings come in the application's own buckets, which leave only the mean exact.
    pub fn has_own_buckets(self) -> bool {
        matches!(self, Self::Otlp | Self::Prometheus)
    }

    /// Whether it times the database's real requests. A probe's requests do no work, and their
    /// rate is only its own setting.
    pub fn is_traffic(self) -> bool {
        self != Self::Probe
    }
}
