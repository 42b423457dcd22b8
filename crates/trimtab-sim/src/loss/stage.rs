//! Sends histories through one way of fitting them, and shows what arrives.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use serde_json::value::RawValue;
use trimtab_core::loss::Words;

use super::{Options, Way};
use crate::corpus::Script;
use crate::http::Client;
use crate::proxy::Proxy;
use crate::scoreboard::Share;
use crate::upstream::{Api, Behaviour, Counter, Kind, Prompt, Upstream, structure};

pub(super) struct Stage {
    window: u32,
    counter: Arc<Counter>,
    upstream: Upstream,
    proxy: Option<Proxy>,
    client: Client,
    /// By each message's hash.
    words: HashMap<u64, Arc<Words>>,
}

#[derive(Clone, Default)]
pub struct Traffic {
    /// Refused or broken.
    pub failed: u32,
    pub prefix_reused: Share,
    pub budget_used: Share,
    previous: Option<Prompt>,
}

impl Stage {
    pub(super) fn new(options: &Options, window: u32, way: Way) -> Result<Self> {
        let counter = Arc::new(Counter::new(options.tokenizer.clone()));
        let behaviour =
            Behaviour { counter: Arc::clone(&counter), is_strict: false, ..Behaviour::new(window) };
        let (upstream, window_flag) =
            (Upstream::start(behaviour, 0)?, format!("--window={window}"));
        let start = |flags: &[String]| {
            let flags: Vec<&str> = flags.iter().chain([&window_flag]).map(String::as_str).collect();
            Proxy::start(&upstream.url(), &flags)
        };
        let proxy = if let Way::Proxy(flags) = way { Some(start(flags)?) } else { None };
        Ok(Self {
            window,
            counter,
            upstream,
            proxy,
            client: Client::default(),
            words: HashMap::new(),
        })
    }

    /// The messages that arrive; `None` for a request that fits, or that nothing could make fit.
    pub(super) async fn send(
        &mut self,
        script: &Script,
        length: usize,
        traffic: &mut Traffic,
    ) -> Result<Option<Vec<Arc<Words>>>> {
        let (allowance, budget) = (self.window / 8, self.window - self.window / 8);
        let body = Bytes::from(script.body("sim", length, allowance));
        let original = self.counter.read(Api::Chat, &body)?;
        let (prompt, body) = match &self.proxy {
            Some(proxy) => {
                self.client.post(&proxy.chat_url(), &[], body).await?;
                let seen =
                    self.upstream.take_seen().pop().context("nothing reached the upstream")?;
                (seen.prompt, seen.body)
            }
            None => {
                let body = Bytes::from(slide(script, &original, budget));
                (self.counter.read(Api::Chat, &body)?, body)
            }
        };
        let previous = traffic.previous.replace(prompt.clone());
        if original.tokens() <= budget
            || 10 * crate::scoreboard::indispensable(&original) >= 9 * budget
        {
            return Ok(None);
        }
        let tokens = prompt.tokens();
        traffic.failed +=
            u32::from(tokens > budget || !structure::damage(&original, &prompt).is_empty());
        previous.inspect(|it| traffic.prefix_reused.add(prompt.tokens_shared_with(it), tokens));
        traffic.budget_used.add(f64::from(tokens) / f64::from(budget), 1);
        self.words_of(&prompt, &body).map(Some)
    }

    fn words_of(&mut self, prompt: &Prompt, body: &[u8]) -> Result<Vec<Arc<Words>>> {
        #[derive(serde::Deserialize)]
        struct Body<'a> {
            #[serde(borrow)]
            messages: Vec<&'a RawValue>,
        }
        let messages =
            serde_json::from_slice::<Body>(body)?.messages.into_iter().zip(&prompt.messages);
        let read = |json: &RawValue| Arc::new(Words::of(&json.get().parse().unwrap_or_default()));
        Ok(messages
            .map(|(json, it)| Arc::clone(self.words.entry(it.hash).or_insert_with(|| read(json))))
            .collect())
    }
}

impl Traffic {
    pub(super) fn start_conversation(&mut self) {
        self.previous = None;
    }
}

fn slide(script: &Script, original: &Prompt, budget: u32) -> String {
    let messages = &original.messages;
    let opener = |start: usize| {
        messages[..=start].iter().rposition(|it| it.kind == Kind::User).filter(|&at| at < start)
    };
    let (mut size, mut first) = (original.fixed_tokens, None);
    for (start, message) in messages.iter().enumerate().rev() {
        size += message.tokens;
        let fits = size + opener(start).map_or(0, |at| messages[at].tokens) <= budget;
        if message.kind != Kind::Result && (fits || first.is_none()) {
            first = Some(start);
        }
    }
    let first = first.unwrap_or(0);
    let opener = opener(first).map_or(String::new(), |at| script.items(at..at + 1) + ",");
    format!(r#"{{"messages":[{opener}{}]}}"#, script.items(first..messages.len()))
}
