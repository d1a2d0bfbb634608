//! The parts of OTLP's messages that hold latencies.

use std::str::FromStr;

use prost::Message;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::encoding::Field;

pub(super) const RESOURCE_METRICS: Field = (1, "resourceMetrics");
pub(super) const RESOURCE: Field = (1, "resource");
pub(super) const SCOPE_METRICS: Field = (2, "scopeMetrics");
pub(super) const SCOPE: Field = (1, "scope");
pub(super) const METRICS: Field = (2, "metrics");
pub(super) const HISTOGRAM: Field = (9, "histogram");
pub(super) const EXPONENTIAL_HISTOGRAM: Field = (10, "exponentialHistogram");
pub(super) const NAME: Field = (1, "name");
pub(super) const UNIT: Field = (3, "unit");
pub(super) const RESOURCE_ATTRIBUTES: Field = (1, "attributes");
pub(super) const SCOPE_ATTRIBUTES: Field = (3, "attributes");
pub(super) const DATA_POINTS: Field = (1, "dataPoints");

/// The flag of a point that only says that its series has ended.
pub(super) const NO_RECORDED_VALUE: u32 = 1;

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct KeyValue {
    #[prost(string, tag = "1")]
    pub(super) key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AnyValue {
    #[prost(string, optional, tag = "1")]
    string_value: Option<String>,
    #[prost(bool, optional, tag = "2")]
    bool_value: Option<bool>,
    #[prost(int64, optional, tag = "3")]
    #[serde(deserialize_with = "optional_number")]
    int_value: Option<i64>,
    #[prost(double, optional, tag = "4")]
    #[serde(deserialize_with = "optional_number")]
    double_value: Option<f64>,
    #[prost(message, optional, tag = "5")]
    array_value: Option<List>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct List {
    #[prost(message, repeated, tag = "1")]
    values: Vec<AnyValue>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Aggregation {
    #[prost(int32, tag = "2")]
    #[serde(deserialize_with = "temporality")]
    pub(super) aggregation_temporality: i32,
}

pub(super) const DELTA: i32 = 1;
pub(super) const CUMULATIVE: i32 = 2;

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct HistogramPoint {
    #[prost(message, repeated, tag = "9")]
    pub(super) attributes: Vec<KeyValue>,
    #[prost(fixed64, tag = "2")]
    #[serde(deserialize_with = "number")]
    pub(super) start_time_unix_nano: u64,
    #[prost(fixed64, tag = "3")]
    #[serde(deserialize_with = "number")]
    pub(super) time_unix_nano: u64,
    #[prost(fixed64, tag = "4")]
    #[serde(deserialize_with = "number")]
    pub(super) count: u64,
    #[prost(double, optional, tag = "5")]
    #[serde(deserialize_with = "optional_number")]
    pub(super) sum: Option<f64>,
    #[prost(fixed64, repeated, tag = "6")]
    #[serde(deserialize_with = "numbers")]
    pub(super) bucket_counts: Vec<u64>,
    #[prost(double, repeated, tag = "7")]
    #[serde(deserialize_with = "numbers")]
    pub(super) explicit_bounds: Vec<f64>,
    #[prost(uint32, tag = "10")]
    pub(super) flags: u32,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ExponentialPoint {
    #[prost(message, repeated, tag = "1")]
    pub(super) attributes: Vec<KeyValue>,
    #[prost(fixed64, tag = "2")]
    #[serde(deserialize_with = "number")]
    pub(super) start_time_unix_nano: u64,
    #[prost(fixed64, tag = "3")]
    #[serde(deserialize_with = "number")]
    pub(super) time_unix_nano: u64,
    #[prost(fixed64, tag = "4")]
    #[serde(deserialize_with = "number")]
    pub(super) count: u64,
    #[prost(double, optional, tag = "5")]
    #[serde(deserialize_with = "optional_number")]
    pub(super) sum: Option<f64>,
    #[prost(sint32, tag = "6")]
    pub(super) scale: i32,
    #[prost(fixed64, tag = "7")]
    #[serde(deserialize_with = "number")]
    pub(super) zero_count: u64,
    #[prost(message, optional, tag = "8")]
    pub(super) positive: Option<ExponentialBuckets>,
    #[prost(uint32, tag = "10")]
    pub(super) flags: u32,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ExponentialBuckets {
    #[prost(sint32, tag = "1")]
    pub(super) offset: i32,
    #[prost(uint64, repeated, tag = "2")]
    #[serde(deserialize_with = "numbers")]
    pub(super) bucket_counts: Vec<u64>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) partial_success: Option<PartialSuccess>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PartialSuccess {
    #[prost(int64, tag = "1")]
    #[serde(serialize_with = "as_text")]
    pub(super) rejected_data_points: i64,
    #[prost(string, tag = "2")]
    pub(super) error_message: String,
}

/// The body of any answer but a 200.
#[derive(Message, Serialize)]
pub(super) struct Status {
    #[prost(string, tag = "2")]
    pub(super) message: String,
}

impl KeyValue {
    pub(super) fn pair(self) -> (String, String) {
        (self.key, self.value.map(AnyValue::text).unwrap_or_default())
    }
}

impl AnyValue {
    /// Empty for a map or bytes.
    fn text(self) -> String {
        let Self { string_value, bool_value, int_value, double_value, array_value } = self;
        let number = int_value.map(|n| n.to_string()).or(double_value.map(|n| n.to_string()));
        let list = array_value
            .map(|list| Vec::from_iter(list.values.into_iter().map(Self::text)).join(","));
        string_value.or(bool_value.map(|is| is.to_string())).or(number).or(list).unwrap_or_default()
    }
}

/// Protobuf's JSON writes a number either bare or in quotes.
fn parse<T: FromStr, E: Error>(raw: &RawValue) -> Result<T, E> {
    raw.get()
        .trim_matches('"')
        .parse()
        .map_err(|_| E::custom("a field that should be a number is none"))
}

fn number<'de, D: Deserializer<'de>, T: FromStr + Default>(from: D) -> Result<T, D::Error> {
    optional_number(from).map(Option::unwrap_or_default)
}

fn optional_number<'de, D: Deserializer<'de>, T: FromStr>(from: D) -> Result<Option<T>, D::Error> {
    Option::<&RawValue>::deserialize(from)?.map(parse).transpose()
}

fn numbers<'de, D: Deserializer<'de>, T: FromStr>(from: D) -> Result<Vec<T>, D::Error> {
    Vec::<&RawValue>::deserialize(from)?.into_iter().map(parse).collect()
}

fn temporality<'de, D: Deserializer<'de>>(from: D) -> Result<i32, D::Error> {
    let raw = <&RawValue>::deserialize(from)?;
    match raw.get() {
        "\"AGGREGATION_TEMPORALITY_DELTA\"" => Ok(DELTA),
        "\"AGGREGATION_TEMPORALITY_CUMULATIVE\"" => Ok(CUMULATIVE),
        _ => parse(raw),
    }
}

fn as_text<S: serde::Serializer>(number: &i64, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(number)
}
