//! The three ways in which a server gives a histogram's buckets.

use std::collections::BTreeMap;

use patchwatch_proto::without_port;

use crate::promql::{Matrix, NativeBucket};

/// By target and the end of a window.
pub(super) type Shapes = BTreeMap<(String, i64), Vec<NativeBucket>>;

pub(super) fn native(label: &str, matrix: Matrix) -> Shapes {
    let mut shapes = Shapes::new();
    for (labels, samples) in matrix {
        let Some(value) = labels.get(label) else { continue };
        for (end, buckets) in samples.histograms {
            shapes.entry((without_port(value).into(), end)).or_default().extend(buckets);
        }
    }
    shapes
}

/// A series with `le` counts all that lies below that edge. One with `vmrange` names both of its edges.
pub(super) fn classic(label: &str, matrix: &Matrix) -> Shapes {
    let edge = |text: &str| text.parse::<f64>().ok().filter(|edge| !edge.is_nan());
    let (mut shapes, mut below) = (Shapes::new(), BTreeMap::<_, Vec<_>>::new());
    for (labels, samples) in matrix {
        let Some(target) = labels.get(label).map(|value| without_port(value)) else { continue };
        let range = labels.get("vmrange").and_then(|text| text.split_once("..."));
        let range = range.and_then(|(lower, upper)| edge(lower).zip(edge(upper)));
        let le = labels.get("le").and_then(|text| edge(text));
        for &(end, count) in &samples.values {
            if let Some((lower, upper)) = range {
                shapes.entry((target.into(), end)).or_default().push([lower, upper, count]);
            } else if let Some(upper) = le {
                below.entry((target, end)).or_default().push((upper, count));
            }
        }
    }
    for ((target, end), edges) in below {
        shapes.entry((target.into(), end)).or_default().extend(between(edges));
    }
    shapes
}

/// Turns cumulative counts into buckets. Libraries may write one edge as both "1" and "1.0", so
/// equal edges are added up. While two bucket layouts are in use, an edge that only some processes
/// have may count less than the edge before it. Such an edge is skipped.
fn between(mut edges: Vec<(f64, f64)>) -> Vec<NativeBucket> {
    edges.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut buckets, mut lower, mut counted) = (Vec::new(), f64::NEG_INFINITY, 0.0);
    for same in edges.chunk_by(|a, b| a.0 == b.0) {
        let (upper, count) = (same[0].0, same.iter().map(|(_, count)| count).sum::<f64>());
        if count >= counted {
            buckets.push([lower, upper, count - counted]);
            (lower, counted) = (upper, count);
        }
    }
    buckets
}
