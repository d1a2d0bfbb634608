//! The collector's answer to "may this host go now?".

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Permit {
    pub decision: PermitDecision,
    /// Null if no started rollout is about the host.
    pub rollout: Option<String>,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum PermitDecision {
    Go,
    Stop,
    Wait,
    /// There is nothing to do on this host.
    Done,
    SwitchOver,
}

impl Permit {
    /// 2 is left for errors.
    pub fn exit_code(&self) -> u8 {
        match self.decision {
            PermitDecision::Go => 0,
            PermitDecision::Stop => 1,
            PermitDecision::Wait => 3,
            PermitDecision::Done => 4,
            PermitDecision::SwitchOver => 5,
        }
    }

    pub fn in_words(&self) -> String {
        let lead = match self.decision {
            PermitDecision::Go => "Go.",
            PermitDecision::Stop => "Stopped.",
            PermitDecision::Wait => "Not now.",
            PermitDecision::Done => "Nothing to do.",
            PermitDecision::SwitchOver => "Switch over first.",
        };
        format!("{lead} {}", self.reason)
    }
}

/// How long to rest before asking again, after asking for so long.
pub fn pause_after(asking: std::time::Duration) -> std::time::Duration {
    use std::time::Duration;
    (asking / 20).clamp(Duration::from_secs(1), Duration::from_secs(30))
}

/// The context of a primary that has had replicas since its agent started.
pub const HAS_REPLICAS: &str = "has_replicas";
/// The context that names the standbys without which a primary's commits would wait, with commas between.
pub const NEEDED_STANDBYS: &str = "needed_standbys";
