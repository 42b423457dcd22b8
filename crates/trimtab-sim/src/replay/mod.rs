//! The loop that every measure shares. It sends each request of a conversation through the real
//! proxy or a sliding window to the simulated upstream, and shows a judge what arrived.

pub(crate) mod bill;
mod sliding;
mod tape;

use std::ops::Range;

use anyhow::{Context, Result};
use serde_json::Value;
use serde_json::value::RawValue;
pub use trimtab_core::loss::Share;

pub use self::sliding::Sliding;
pub(crate) use self::tape::Tape;
use crate::api::marked;
use crate::http::Client;
use crate::proxy::Proxy;
use crate::upstream::{Behaviour, COMPLETION_TOKENS, Kind, Prompt, Seen, Upstream};

/// The tokens around a message, which a provider does not count as a part of its reply.
const FRAMING: u32 = 4;

/// A way to make a conversation fit.
#[derive(Clone)]
pub enum Way {
    /// Proxies with these flags, which take turns.
    Proxy {
        flags: Vec<String>,
        replicas: usize,
    },
    Sliding(Sliding),
}

impl Way {
    /// One proxy that is told the window.
    pub fn proxy(flags: &[String], window: u32) -> Self {
        Self::Proxy { flags: [flags, &[format!("--window={window}")]].concat(), replicas: 1 }
    }
}

pub(crate) struct Stage {
    /// Of the upstream. A change holds from the next tape on.
    pub(crate) behaviour: Behaviour,
    upstream: Upstream,
    way: Way,
    proxies: Vec<Proxy>,
    client: Client,
    requests: usize,
}

/// What came of one request.
pub(crate) struct Played<'a> {
    /// The items of the reply that was really given.
    pub(crate) reply: Range<usize>,
    pub(crate) reply_tokens: u32,
    /// As the client sent it.
    pub(crate) original: Prompt,
    /// The last of the attempts that reached the upstream.
    pub(crate) sent: Seen,
    pub(crate) attempts: usize,
    pub(crate) is_served: bool,
    /// Of what was sent.
    pub(crate) estimate: f64,
    /// The last prompt before it that was served.
    pub(crate) previous: Option<&'a Prompt>,
}

impl Stage {
    pub(crate) fn start(behaviour: Behaviour, way: Way) -> Result<Self> {
        let behaviour = Behaviour { is_strict: false, ..behaviour };
        let (upstream, mut proxies) = (Upstream::start(behaviour.clone(), 0)?, Vec::new());
        if let Way::Proxy { flags, replicas } = &way {
            let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
            for _ in 0..*replicas.max(&1) {
                proxies.push(Proxy::start(&upstream.url(), &flags)?);
            }
        }
        Ok(Self { behaviour, upstream, way, proxies, client: Client::default(), requests: 0 })
    }

    /// The request that holds these of a tape's items.
    pub(crate) fn read(&self, tape: &Tape, items: &[Value]) -> Result<Prompt> {
        let items: Vec<String> = items.iter().map(Value::to_string).collect();
        let body = format!("{}{}]}}", tape.head(None), items.join(","));
        self.behaviour.counter.read(tape.api, body.as_bytes())
    }

    pub(crate) async fn play(
        &mut self,
        tape: &Tape,
        mut judge: impl FnMut(&Played) -> Result<()>,
    ) -> Result<()> {
        self.upstream.change(|it| *it = self.behaviour.clone());
        let Behaviour { counter, window, scale, binds_signatures, .. } = self.behaviour.clone();
        let read =
            |item: &str| counter.read(tape.api, format!(r#"{{"messages":[{item}]}}"#).as_bytes());
        // Each item is written and counted once, since every request repeats the ones before it.
        let mut texts: Vec<String> = tape.items.iter().map(Value::to_string).collect();
        let mut items = texts.iter().map(|it| read(it)).collect::<Result<Vec<_>>>()?;
        // A sliding window leaves an eighth of the window, so it cannot ask for more.
        let is_proxy = matches!(self.way, Way::Proxy { .. });
        let head = tape.head(tape.allowance.filter(|&it| is_proxy || it <= window / 8));
        let (fixed, mut previous) = (self.read(tape, &[])?, None);
        for reply in tape.replies.iter().cloned() {
            let last = reply.start - 1;
            let ending = match tape.has_marks {
                true => marked(&tape.items[last]).to_string(),
                false => texts[last].clone(),
            };
            let original = fixed.and(items[..last].iter().chain([&read(&ending)?]));
            let tokens: u32 =
                items[reply.clone()].iter().map(|it| it.tokens() - it.fixed_tokens).sum();
            let reply_tokens = (scale * f64::from(tokens.saturating_sub(FRAMING))) as u32;
            let (url, kept) = match self.way {
                Way::Proxy { .. } => (
                    self.proxies[self.requests % self.proxies.len()].url.clone(),
                    (0..=last).collect(),
                ),
                Way::Sliding(sliding) => {
                    let window = f64::from(window) / scale;
                    (
                        self.upstream.url(),
                        sliding.keep(&fixed, &items[..=last], previous.as_ref(), window),
                    )
                }
            };
            self.requests += 1;

            let list: Vec<&str> =
                kept.iter().map(|&at| if at == last { &*ending } else { &*texts[at] }).collect();
            let (url, body) = (url + tape.api.path(), [&head, &list.join(","), "]}"].concat());
            let answer = self
                .client
                .post(&url, &[(COMPLETION_TOKENS, &reply_tokens.to_string())], body)
                .await?;
            let mut seen = self.upstream.take_seen();
            let attempts = seen.len();
            let sent = seen.pop().filter(|_| answer.status < 500);
            let sent =
                sent.with_context(|| format!("the proxy itself answered: {}", answer.text()))?;
            let estimate = match self.way {
                Way::Proxy { .. } => {
                    answer.figure("estimate").context("no estimate in a response")?.into()
                }
                Way::Sliding(sliding) => sliding.estimate(&sent.prompt, previous.as_ref()),
            };

            for at in reply.clone().filter(|_| binds_signatures) {
                texts[at] = signed(&tape.items[at], &sent.prompt.signature()).to_string();
                items[at] = read(&texts[at])?;
            }
            let is_served = sent.is_accepted && answer.status == 200;
            let played = Played {
                reply,
                reply_tokens,
                original,
                sent,
                attempts,
                is_served,
                estimate,
                previous: previous.as_ref(),
            };
            judge(&played)?;
            if is_served {
                previous = Some(played.sent.prompt);
            }
        }
        Ok(())
    }
}

impl Played<'_> {
    /// The tokens at the start of what was sent that repeat the previous prompt.
    pub(crate) fn reused(&self) -> u32 {
        let sent = &self.sent.prompt;
        let previous = self.previous.filter(|it| it.fixed_hash == sent.fixed_hash);
        previous.map_or(0, |it| sent.tokens_shared_with(it))
    }

    /// The JSON of each item that the model has read.
    pub(crate) fn items(&self) -> Result<Vec<&str>> {
        #[derive(serde::Deserialize)]
        struct Body<'a> {
            #[serde(borrow, alias = "input")]
            messages: Vec<&'a RawValue>,
        }
        let Body { messages } = serde_json::from_slice(&self.sent.body)?;
        Ok(messages.into_iter().filter(|_| self.is_served).map(RawValue::get).collect())
    }

    /// Whether what is always kept, less tool results, takes under 90% of the budget.
    pub(crate) fn can_fit(&self, budget: u32) -> bool {
        let messages = &self.original.messages;
        let leading = messages.iter().take_while(|it| it.kind == Kind::System);
        let question = self.original.newest_user().map(|index| &messages[index]);
        let before_results = messages.iter().rev().skip_while(|it| it.kind == Kind::Result);
        let last_reply =
            before_results.take_while(|it| matches!(it.kind, Kind::Assistant | Kind::Reasoning));
        let kept: u32 = leading.chain(question).chain(last_reply).map(|it| it.tokens).sum();
        10 * (self.original.fixed_tokens + kept) < 9 * budget
    }
}

/// A reply whose thinking has the signature that the upstream gave.
fn signed(reply: &Value, signature: &str) -> Value {
    let mut reply = reply.clone();
    let blocks = reply["content"].as_array_mut().into_iter().flatten();
    for old in blocks.filter_map(|block| block.get_mut("signature")) {
        *old = format!("{signature}{}", old.as_str().unwrap_or_default()).into();
    }
    reply
}
