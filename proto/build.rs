//! Generates the wire types from `patchwatch.proto`, without needing `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=patchwatch.proto");
    let schema = |what: &str| format!(r#"#[cfg_attr(feature = "openapi", {what})]"#);
    prost_build::Config::new()
        .btree_map(["."])
        .message_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)]")
        .message_attribute(".", schema("derive(utoipa::ToSchema)"))
        .message_attribute(".", "#[serde(default)]")
        .field_attribute("Report.time", r#"#[serde(with = "crate::json::time")]"#)
        .field_attribute("Report.time", schema("schema(value_type = String, format = DateTime)"))
        .field_attribute("Stream.histogram", r#"#[serde(with = "crate::json::histogram")]"#)
        .field_attribute("Stream.histogram", schema("schema(value_type = Vec<Vec<f64>>)"))
        .compile_fds(protox::compile(["patchwatch.proto"], ["."])?)?;
    Ok(())
}
