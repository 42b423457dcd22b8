//! Settings as text, each with the place it came from, and their parsers.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::text_file;

pub(crate) type Parsed<T> = std::result::Result<T, String>;

/// A command that calls nobody must not fail for want of a key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keys {
    Read,
    Skip,
}

#[derive(Clone, Default)]
pub(super) struct Values(HashMap<&'static str, Value>);

#[derive(Clone)]
struct Value {
    text: String,
    /// Set if it was written as an array, whose items may hold commas.
    items: Option<Vec<String>>,
    /// Where the value was set, such as `--window`; `None` for a default.
    origin: Option<String>,
}

impl Values {
    /// A blank value counts as unset, as when a template leaves a variable empty.
    pub(super) fn set(&mut self, key: &'static str, text: &str, origin: Option<String>) {
        if !text.trim().is_empty() {
            self.0.insert(key, Value { text: text.trim().to_owned(), items: None, origin });
        }
    }

    pub(super) fn set_list(&mut self, key: &'static str, items: Vec<String>, origin: String) {
        self.set(key, &items.join(","), Some(origin));
        self.0.entry(key).and_modify(|value| value.items = Some(items));
    }

    pub(super) fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    pub(super) fn overridden_by(&self, other: &Self) -> Self {
        Self(self.0.clone().into_iter().chain(other.0.clone()).collect())
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.text.as_str())
    }

    pub(super) fn origin(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.origin.as_deref()
    }

    pub(super) fn list(&self, key: &str) -> Vec<String> {
        let items: Vec<&str> = match self.0.get(key).and_then(|value| value.items.as_ref()) {
            Some(items) => items.iter().map(String::as_str).collect(),
            None => self.text(key).unwrap_or_default().split([',', '\n']).collect(),
        };
        items
            .into_iter()
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(str::to_owned)
            .collect()
    }

    pub(super) fn optional<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<Option<T>> {
        let name = self.origin(key).unwrap_or(key);
        let parse = |text| parse(text).map_err(|why| anyhow!("{name}: {why}"));
        self.text(key).map(parse).transpose()
    }

    /// The key in the variable that one setting names, or in the file that the other does. No message
    /// repeats the setting, in case someone put the key itself there.
    pub(super) fn secret(&self, variable: &str, file: &str) -> Result<Option<String>> {
        let checked = |key: String| match key.trim() {
            "" => Err("the key is empty".to_owned()),
            key if key.contains(char::is_control) => {
                Err("the key must be a single line".to_owned())
            }
            key => Ok(key.to_owned()),
        };
        let from_variable = self.optional(variable, |name| {
            checked(std::env::var(name).map_err(|_| "no environment variable of that name is set")?)
        })?;
        let from_file = self.optional(file, |path| {
            checked(
                text_file::read(Path::new(path)).map_err(|error| error.root_cause().to_string())?,
            )
        })?;
        Ok(from_variable.or(from_file))
    }

    pub(super) fn required<T>(&self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Result<T> {
        self.optional(key, parse)?.ok_or_else(|| anyhow!("{key} is not set"))
    }
}

/// Parses a whole number, which may also be written as `60_000`, `60k` or `1.5m`.
pub(super) fn whole(text: &str) -> Parsed<u32> {
    let written = text.trim().replace('_', "").to_lowercase();
    let number = written.replace('k', "e3").replace('m', "e6").parse::<f64>().ok();
    let number = number.filter(|it| it.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(it));
    let number = number.filter(|_| {
        written
            .trim_end_matches(['k', 'm'])
            .bytes()
            .all(|it| it.is_ascii_digit() || b".+".contains(&it))
    });
    number
        .map(|it| it as u32)
        .ok_or_else(|| format!("expected a whole number such as 8192 or 60k, found {text:?}"))
}

/// A number of tokens, wherever a user writes one.
pub(crate) fn tokens(text: &str) -> Parsed<NonZeroU32> {
    let number = whole(text).ok().and_then(NonZeroU32::new);
    number.ok_or_else(|| {
        format!("expected a whole number above 0, such as 8192 or 60k, found {text:?}")
    })
}

pub(super) fn positive(text: &str) -> Parsed<u32> {
    tokens(text).map(NonZeroU32::get)
}

pub(super) fn share(text: &str) -> Parsed<f64> {
    let share = text.parse().ok().filter(|&share| share > 0.0 && share <= 1.0);
    share.ok_or_else(|| {
        format!("expected a number above 0 and at most 1, such as 0.75, found {text:?}")
    })
}

pub(super) fn minor_share(text: &str) -> Parsed<f64> {
    let share = if boolean(text) == Ok(false) { Some(0.0) } else { text.parse().ok() };
    share
        .filter(|share| (0.0..1.0).contains(share))
        .ok_or_else(|| format!("expected a number from 0 to under 1, such as 0.2, found {text:?}"))
}

pub(super) fn deviations(text: &str) -> Parsed<f64> {
    let number = text.parse().ok().filter(|number| (0.0..=10.0).contains(number));
    number.ok_or_else(|| format!("expected a number from 0 to 10, found {text:?}"))
}

pub(super) fn boolean(text: &str) -> Parsed<bool> {
    let words = ["true", "false", "yes", "no", "on", "off", "1", "0"];
    let position = words.iter().position(|word| text.eq_ignore_ascii_case(word));
    position.map(|at| at % 2 == 0).ok_or_else(|| format!("expected true or false, found {text:?}"))
}

pub(super) fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Parsed<T> {
    move |text| {
        let choice = choices.iter().find(|(name, _)| text.eq_ignore_ascii_case(name));
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        choice
            .map(|&(_, value)| value)
            .ok_or_else(|| format!("expected one of {}, found {text:?}", names()))
    }
}

/// A bare number is seconds.
pub(super) fn duration(text: &str) -> Parsed<Duration> {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3_600);
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(&text.to_lowercase()).ok());
    duration
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
        .ok_or_else(|| format!("expected a time such as 30s or 10m, up to a year, found {text:?}"))
}

pub(super) fn size(text: &str) -> Parsed<usize> {
    // A unit of one letter is a power of 1,024, as for Docker and nginx.
    let binary = if text.ends_with(['k', 'm', 'g', 'K', 'M', 'G']) { "iB" } else { "" };
    let size = format!("{}{binary}", text.replace('_', "")).parse::<bytesize::ByteSize>().ok();
    let size = size.and_then(|size| usize::try_from(size.as_u64()).ok()).filter(|&size| size > 0);
    size.ok_or_else(|| format!("expected a size such as 64MiB, found {text:?}"))
}

/// A bare port is on loopback.
pub(super) fn address(text: &str) -> Parsed<SocketAddr> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let addresses = text.to_socket_addrs().into_iter().flatten();
    let address = addresses.min_by_key(SocketAddr::is_ipv6);
    address.ok_or_else(|| format!("expected an address such as 127.0.0.1:8484, found {text:?}"))
}
