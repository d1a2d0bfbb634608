//! The cloud and instance type, from DMI and cloud-init's files. No metadata service is asked.

use patchwatch_proto::Unavailable;
use serde_json::Value;

use super::{Cached, HostSample, Sampler, unavailable};
use crate::root::Root;
use crate::text;

/// Where each cloud's data source leaves the type, below `ds`.
const TYPE_PATHS: [&str; 5] = [
    "meta_data/instance_type",
    "dynamic/instance_identity/document/instanceType",
    "meta_data/imds/compute/vmSize",
    "ec2_metadata/instance_type",
    "shape",
];

/// A DMI file, the start of its text, and the cloud that this reveals.
const CLOUDS: [(&str, &str, &str); 12] = [
    ("sys_vendor", "Amazon EC2", "aws"),
    ("chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77", "azure"),
    ("product_name", "Google Compute Engine", "gce"),
    ("chassis_asset_tag", "OracleCloud.com", "oracle"),
    ("product_name", "Alibaba Cloud ECS", "aliyun"),
    ("product_name", "OpenStack", "openstack"),
    ("sys_vendor", "DigitalOcean", "digitalocean"),
    ("sys_vendor", "Hetzner", "hetzner"),
    ("sys_vendor", "Vultr", "vultr"),
    ("sys_vendor", "Scaleway", "scaleway"),
    ("sys_vendor", "Linode", "akamai"),
    ("sys_vendor", "Akamai", "akamai"),
];

pub(super) struct InstanceTypeSampler {
    root: Root,
    cached: Cached<Identity>,
}

#[derive(Debug, PartialEq)]
struct Identity {
    cloud: Option<String>,
    instance_type: Option<String>,
}

impl InstanceTypeSampler {
    pub(super) fn new(root: &Root) -> Self {
        Self { root: root.clone(), cached: Cached::for_intervals(3) }
    }
}

impl Sampler for InstanceTypeSampler {
    fn name(&self) -> &str {
        "instance_type"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        // Early in a boot cloud-init may not have written its files yet, so the lookup is repeated.
        let found = |known: &Identity| known.instance_type.is_some();
        let identity =
            self.cached.get(|known| known.filter(found).unwrap_or_else(|| read(&self.root)));
        let host = &mut sample.host;
        host.context.extend(identity.cloud.clone().map(|cloud| ("cloud".into(), cloud)));
        host.instance_type = host.instance_type.take().or_else(|| identity.instance_type.clone());
        if host.instance_type.is_none() {
            let remedy = "pass --label instance_type=TYPE";
            return Err(unavailable("neither DMI nor cloud-init names the type", remedy));
        }
        Ok(())
    }
}

fn read(root: &Root) -> Identity {
    let dmi = |file: &str| root.value(&format!("sys/class/dmi/id/{file}"));
    let files = ["sys_vendor", "product_name", "chassis_asset_tag"].map(|file| (file, dmi(file)));
    let says = |file, start| {
        files.iter().any(|(name, text)| {
            *name == file && text.as_ref().is_some_and(|t| t.starts_with(start))
        })
    };
    let xen_on_aws = || root.value("sys/hypervisor/uuid").is_some_and(|id| id.starts_with("ec2"));
    let cloud = CLOUDS.into_iter().find(|&(file, start, _)| says(file, start));
    let cloud = cloud.map(|(.., cloud)| cloud).or_else(|| xen_on_aws().then_some("aws"));

    let data = root.host_files().and_then(|host| host.value("run/cloud-init/instance-data.json"));
    let data = serde_json::from_str(&data.unwrap_or_default()).unwrap_or(Value::Null);
    // cloud-init's copy can be stale after a resize, so DMI comes first.
    let nitro = dmi("product_name").filter(|_| says("sys_vendor", "Amazon EC2"));
    let saved = || TYPE_PATHS.into_iter().find_map(|path| lookup(data.get("ds")?, path));
    let named =
        || lookup(&data, "v1/cloud_name").filter(|name| !["unknown", "none"].contains(name));
    let clean = |text: &str| Some(text::name(text)).filter(|name| !name.is_empty());
    Identity {
        cloud: cloud.or_else(named).and_then(clean),
        instance_type: nitro.as_deref().or_else(saved).and_then(clean),
    }
}

/// Keys are spelt with hyphens or underscores, depending on the version and the cloud.
fn lookup<'a>(data: &'a Value, path: &str) -> Option<&'a str> {
    let child =
        |value: &'a Value, key: &str| value.get(key).or_else(|| value.get(key.replace('_', "-")));
    path.split('/').try_fold(data, child)?.as_str()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::testing::tree;

    #[test]
    fn each_cloud_is_read_from_files_that_need_no_root() {
        let dmi = |file| format!("sys/class/dmi/id/{file}");
        let (xen, tag) = ("sys/hypervisor/uuid".to_owned(), dmi("chassis_asset_tag"));
        let azure = r#"{"meta_data": {"imds": {"compute": {"vmSize": "Standard_D8s_v5"}}}}"#;
        for (file, text, ds, cloud, instance_type) in [
            (
                &xen,
                "ec2e19",
                r#"{"meta-data": {"instance-type": "i3.xlarge"}}"#,
                "aws",
                Some("i3.xlarge"),
            ),
            (
                &xen,
                "ec2e19",
                r#"{"meta_data": {"instance_type": "r3.large"}}"#,
                "aws",
                Some("r3.large"),
            ),
            (&tag, CLOUDS[1].1, azure, "azure", Some("Standard_D8s_v5")),
            (
                &tag,
                "OracleCloud.com",
                r#"{"shape": "VM.Standard2.1"}"#,
                "oracle",
                Some("VM.Standard2.1"),
            ),
            (&dmi("product_name"), "Google Compute Engine\n", "not JSON", "gce", None),
        ] {
            let data = format!(r#"{{"ds": {ds}}}"#);
            let (_dir, root) = tree(&[(file, text), ("run/cloud-init/instance-data.json", &data)]);
            let instance_type = instance_type.map(String::from);
            assert_eq!(read(&root), Identity { cloud: Some(cloud.into()), instance_type });
        }
    }

    #[test]
    fn dmi_wins_over_a_stale_cloud_init_file() {
        let (_dir, root) = tree(&[
            ("sys/class/dmi/id/sys_vendor", "Amazon EC2\n"),
            ("sys/class/dmi/id/product_name", "m5.2xlarge\n"),
            (
                "run/cloud-init/instance-data.json",
                r#"{"ds": {"meta-data": {"instance-type": "m5.large"}}}"#,
            ),
        ]);
        assert_eq!(read(&root).instance_type.unwrap(), "m5.2xlarge");
    }
}
