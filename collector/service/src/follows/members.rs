//! A followed host's role, cluster and other labels.

use patchwatch_analysis::label;
use patchwatch_proto::{Host, check_name, limits};
use patchwatch_store::Labels;

use super::settings::NewFollow;
use crate::promql::TYPE_LABELS;

/// Labels that are the exporter's or the scraper's own, or that change with each deploy.
const NON_USER_LABELS: &str = "domainname machine nodename release sysname version instance job host hostname node \
    simulated role cluster pod container endpoint service namespace prometheus monitor scraper chart heritage \
    controller_revision_hash pod_template_generation pod_template_hash";
/// The key in a host's `context` that says that its role is read from its database.
const ROLE_SOURCE: &str = "role_source";

/// What one window's series say of a machine's place in the fleet.
#[derive(Default)]
pub(super) struct Member<'a> {
    /// The labels of its targets: node_exporter's first, and then its databases' exporters'.
    pub(super) targets: Vec<&'a Labels>,
    /// By the user's queries.
    pub(super) said_role: Option<&'a str>,
    pub(super) said_cluster: Option<&'a str>,
}

impl Member<'_> {
    /// `seen_role` is what its database's exporter shows. What is not known here stays as it was.
    pub(super) fn describe(&self, host: &mut Host, seen_role: Option<&str>, settings: &NewFollow) {
        for (name, value) in
            self.targets.iter().rev().copied().flatten().filter(|(name, _)| is_users(name))
        {
            if check_name("", value).is_ok()
                && (host.labels.len() + 2 < limits::LABELS || host.labels.contains_key(name))
            {
                host.labels.insert(name.clone(), value.clone());
            }
        }
        let seen_role = self.said_role.or(seen_role.filter(|_| settings.role_label.is_none()));
        let labelled = self.label(settings.role_label.as_deref().unwrap_or(label::ROLE));
        let role = match seen_role {
            // Keep the label's own word for the role, such as "master", unless a switchover has made it wrong.
            Some(seen) => {
                host.context.insert(ROLE_SOURCE.into(), "database".into());
                labelled.filter(|word| kind_of(word) == kind_of(seen)).or(Some(seen))
            }
            None => labelled.filter(|_| {
                settings.role_label.is_some() || !has_role_from_database(&host.context)
            }),
        };
        let cluster = match (&settings.cluster_query, &settings.cluster_label) {
            (Some(_), _) => self.said_cluster,
            (None, name) => self.label(name.as_deref().unwrap_or(label::CLUSTER)),
        };
        for (name, value) in [(label::ROLE, role), (label::CLUSTER, cluster)] {
            let value = value.filter(|value| check_name("", value).is_ok());
            host.labels.extend(value.map(|value| (name.into(), value.into())));
        }
    }

    fn label(&self, name: &str) -> Option<&str> {
        self.targets.iter().find_map(|labels| labels.get(name)).map(String::as_str)
    }
}

/// Whether a host with this context has had its role from its database, and not from a label.
pub(super) fn has_role_from_database(context: &Labels) -> bool {
    context.contains_key(ROLE_SOURCE)
}

/// Whether a role takes the writes, and whether it follows another.
pub(super) fn kind_of(role: &str) -> (bool, bool) {
    let labels = Labels::from([(label::ROLE.into(), role.into())]);
    (label::is_primary(&labels), label::is_replica(&labels))
}

fn is_users(name: &str) -> bool {
    !NON_USER_LABELS.split(' ').any(|known| known == name)
        && !TYPE_LABELS.contains(&name)
        && !["__", "exported_", "app_kubernetes_io_", "helm_sh_"]
            .iter()
            .any(|start| name.starts_with(start))
        && !name.ends_with("replica")
        && check_name("", name).is_ok()
}
