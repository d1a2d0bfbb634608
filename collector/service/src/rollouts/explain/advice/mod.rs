//! What to do. A piece of advice is given only with the measurement that calls for it.

mod load;
mod platform;

use patchwatch_analysis::words::metric_name;

use super::study::{Patched, Study};
use super::{Advice, AdviceKind, Explanation, Forecast};

/// One cohort, with all that is known of the rollout.
struct AdviceInput<'s, 'a> {
    study: &'s Study<'a>,
    why: &'s Explanation,
    studies: &'s [Study<'a>],
    forecast: &'s Forecast,
}

/// The most pressing first.
const RULES: [fn(&AdviceInput) -> Option<Advice>; 13] = [
    load::spread_interrupts,
    load::scale_out,
    load::add_nic_queues,
    load::raise_mtu,
    load::reduce_lock_contention,
    load::batch_requests,
    platform::leave_xen_pv,
    platform::enable_pcid,
    platform::upgrade_kernel,
    platform::change_instance_type,
    platform::check_disk_driver,
    platform::huge_pages,
    platform::diagnose_with_nopti,
];

/// `explanations` are those of `studies`, in their order.
pub(super) fn advise(
    studies: &[Study],
    explanations: &[Explanation],
    forecast: &Forecast,
) -> Vec<Advice> {
    let cases = studies.iter().zip(explanations).map(|(study, why)| AdviceInput {
        study,
        why,
        studies,
        forecast,
    });
    cases.flat_map(|input| RULES.into_iter().filter_map(move |rule| rule(&input))).collect()
}

impl AdviceInput<'_, '_> {
    /// Advice for the patched hosts on which `measure` finds something. It quotes the first host's measurement.
    fn on_hosts(
        &self,
        kind: AdviceKind,
        text: &str,
        measure: impl Fn(&Patched) -> Option<String>,
    ) -> Option<Advice> {
        let found = self
            .study
            .patched
            .iter()
            .filter_map(|host| Some((host.row.name.clone(), measure(host)?)));
        let mut found: Vec<_> = found.collect();
        found.sort();
        let (first, measurement) = found.first()?;
        let measurement = match found.len() - 1 {
            0 => format!("On {first}, {measurement}."),
            others => {
                format!("On {first}, {measurement}; likewise on {others} more.")
            }
        };
        let hosts = found.into_iter().map(|(name, _)| name).collect();
        Some(Advice { hosts, ..self.on_cohort(kind, text, measurement) })
    }

    /// Like [`Self::on_hosts`], but only for hosts on which the patch has a cost.
    fn on_hurt_hosts(
        &self,
        kind: AdviceKind,
        text: &str,
        measure: impl Fn(&Patched) -> Option<String>,
    ) -> Option<Advice> {
        let change_pct = self.study.hurt_by_pct?;
        let mut advice =
            self.on_hosts(kind, text, |host| measure(host).filter(|_| host.is_hurt))?;
        advice.measurement += &format!(
            " The patch moved {} by {change_pct:+.1}%.",
            metric_name(&self.study.impact.metric, None)
        );
        Some(advice)
    }

    fn on_cohort(&self, kind: AdviceKind, text: &str, measurement: String) -> Advice {
        let mut hosts: Vec<_> =
            self.study.patched.iter().map(|host| host.row.name.clone()).collect();
        hosts.sort();
        Advice {
            kind,
            cohort: self.study.impact.cohort.clone(),
            hosts,
            measurement,
            text: text.into(),
        }
    }
}

/// The values of facts such as `nic.eth0.mtu`, by device.
fn devices<'h>(
    host: &'h Patched,
    kind: &'h str,
    fact: &'h str,
) -> impl Iterator<Item = (&'h str, &'h str)> {
    host.is.context.iter().filter_map(move |(name, value)| {
        let (device, own) = name.strip_prefix(kind)?.strip_prefix('.')?.rsplit_once('.')?;
        (own == fact).then_some((device, value.as_str()))
    })
}
