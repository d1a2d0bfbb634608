//! Lists, a page at a time.

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Error, Result};

#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` for the next page. Null on the last.
    pub next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    /// Items in a page: 100 by default, at most 1000.
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// Where a page starts, and how long it is. `K` is the key that orders the list.
pub(crate) struct Paging<K> {
    pub(crate) after: Option<K>,
    limit: usize,
}

const DEFAULT_ITEMS: u32 = 100;
const MOST_ITEMS: u32 = 1000;

impl PageQuery {
    /// The page that is asked for, of a list that was computed whole.
    pub fn slice<T>(&self, all: Vec<T>) -> Result<Page<T>> {
        Ok(self.paging()?.slice(all))
    }

    pub(crate) fn paging<K: FromStr + ToString>(&self) -> Result<Paging<K>> {
        Paging::new(self.limit, self.cursor.as_deref())
    }
}

impl<K: FromStr + ToString> Paging<K> {
    pub(crate) fn new(limit: Option<u32>, cursor: Option<&str>) -> Result<Self> {
        let limit = limit.unwrap_or(DEFAULT_ITEMS);
        if !(1..=MOST_ITEMS).contains(&limit) {
            let detail =
                format!("limit is {limit}; ask for 1 to {MOST_ITEMS}, and follow `next` for more");
            return Err(Error::invalid(detail));
        }
        let decode = |cursor: &str| {
            let key =
                URL_SAFE_NO_PAD.decode(cursor).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            key.and_then(|key| key.parse().ok()).ok_or_else(|| {
                Error::invalid("the cursor is not one of this list; pass a page's `next`")
            })
        };
        Ok(Self { after: cursor.map(decode).transpose()?, limit: limit as usize })
    }

    /// How many rows to fetch: one more than a page, to learn whether another follows.
    pub(crate) fn fetch(&self) -> i64 {
        self.limit as i64 + 1
    }

    pub(crate) fn page<T>(&self, mut items: Vec<T>, key: impl Fn(&T) -> K) -> Page<T> {
        let more = items.len() > self.limit;
        items.truncate(self.limit);
        let next =
            items.last().filter(|_| more).map(|last| URL_SAFE_NO_PAD.encode(key(last).to_string()));
        Page { items, next }
    }
}

impl Paging<usize> {
    /// A page of a list that was computed whole.
    pub(crate) fn slice<T>(&self, all: impl IntoIterator<Item = T>) -> Page<T> {
        let skipped = self.after.unwrap_or(0);
        self.page(all.into_iter().skip(skipped).take(self.limit + 1).collect(), |_| {
            skipped + self.limit
        })
    }
}

impl<T> Page<T> {
    pub(crate) fn map<U>(self, view: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(view).collect(), next: self.next }
    }
}

/// One numbered page of a list that was computed whole, for a person to step through.
#[derive(Clone, Copy)]
pub struct PageWindow {
    /// From 1.
    pub number: usize,
    pub size: usize,
    pub total: usize,
}

impl PageWindow {
    /// The page that was `asked` for, or the nearest that there is.
    pub fn new(asked: Option<usize>, size: usize, total: usize) -> Self {
        Self { number: asked.unwrap_or(1).clamp(1, total.div_ceil(size).max(1)), size, total }
    }

    pub fn range(self) -> std::ops::Range<usize> {
        (self.number - 1) * self.size..(self.number * self.size).min(self.total)
    }
}
