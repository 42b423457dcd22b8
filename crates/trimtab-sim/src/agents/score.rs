//! Sends each request of each session, and scores what arrives.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;
use trimtab_core::loss::{History, Words, quotes};

use super::bill::{Bills, Caches};
use super::preamble::{self, Preamble};
use super::session::{Session, is_reply};
use super::{Agent, Options};
use crate::api::{Api, marked};
use crate::http::Client;
use crate::proxy::Proxy;
use crate::scoreboard::Share;
use crate::upstream::{Behaviour, COMPLETION_TOKENS, Counter, Prompt, Seen, Tokenizer, Upstream};

#[derive(Default)]
pub struct Score {
    /// Of the system prompt and tools, as the agent sends them.
    pub fixed_tokens: u32,
    pub refused: Share,
    /// Of the edits that quote the history, those that quote something which was not sent.
    pub blind_edits: Share,
    /// Of the requests that were cut, those whose reply uses a name that is in the history and was not sent.
    pub lacking_name: Share,
    /// Of the requests that follow a short answer to a question, those without the question.
    pub question_lost: Share,
    /// Of the messages that the user has typed before each request, those not sent whole.
    pub typed_lost: Share,
    /// Replies that are longer than the allowance that was sent, or than what the window has left.
    pub cut_off: Share,
    /// Tokens after the part that repeats the request before, for each request.
    pub prefill: Share,
    /// Requests that do not extend the one before.
    pub cuts: u32,
    pub bills: Bills,
}

struct Stage {
    api: Api,
    window: u32,
    preamble: String,
    counter: Arc<Counter>,
    upstream: Upstream,
    /// `None` for a sliding window.
    proxy: Option<Proxy>,
    client: Client,
    save: Option<PathBuf>,
}

pub async fn score(options: &Options, agent: Agent, window: u32) -> Result<Score> {
    let counter = Arc::new(Counter::new(Tokenizer::default()));
    let behaviour =
        Behaviour { counter: Arc::clone(&counter), is_strict: false, ..Behaviour::new(window) };
    let (upstream, window_flag) = (Upstream::start(behaviour, 0)?, format!("--window={window}"));
    let flags: Vec<&str> = options.flags.iter().chain([&window_flag]).map(String::as_str).collect();
    let proxy = (!options.sliding).then(|| Proxy::start(&upstream.url(), &flags)).transpose()?;
    let Preamble { members: preamble, message } = preamble::of(agent, options.prompts.as_deref())?;
    let stage = Stage {
        api: agent.api(),
        window,
        preamble,
        counter,
        upstream,
        proxy,
        client: Client::default(),
        save: options.save.clone(),
    };
    let fixed_tokens =
        stage.read(&Vec::from_iter(message.iter().map(|(_, it)| it.to_string())))?.tokens();
    let mut score = Score { fixed_tokens, ..Score::default() };
    for mut session in agent.sessions(&options.corpus)? {
        if let Some((at, message)) = message.clone().filter(|(at, _)| *at <= session.input.len()) {
            session.insert(at, message);
        }
        score.play(&stage, &session).await?;
    }
    Ok(score)
}

impl Score {
    async fn play(&mut self, stage: &Stage, session: &Session) -> Result<()> {
        let items: Vec<String> = session.input.iter().map(Value::to_string).collect();
        let (mut read, mut previous) = (0, Prompt::default());
        let (words, mut said) =
            (Vec::from_iter(session.input.iter().map(Words::of)), History::default());
        let mut caches = Caches::default();
        for reply in session.replies() {
            words[std::mem::replace(&mut read, reply.start)..reply.start]
                .iter()
                .for_each(|it| said.push(it));
            let counted = stage.read(&items[reply.clone()])?;
            let reply_tokens = counted.tokens() - counted.fixed_tokens;
            let request = stage.marked(&session.input[..reply.start], &items[..reply.start]);
            let seen = stage.send(&session.input[..reply.start], &request, reply_tokens).await?;
            let direct = stage.read(&request)?;
            self.bills.add(&mut caches, &seen.prompt, &direct, session.measured(reply.start));
            let body: Value = serde_json::from_slice(&seen.body)?;
            let sent = if seen.is_accepted { texts(&body[stage.api.list()]) } else { Vec::new() };
            let lacks = |text: &str| !sent.iter().any(|it| it.contains(text));

            self.refused.count(!seen.is_accepted);
            session.question(reply.start).inspect(|it| self.question_lost.count(lacks(it)));
            session.typed(reply.start).for_each(|(_, text)| self.typed_lost.count(lacks(text)));
            let list = body[stage.api.list()].as_array().filter(|_| seen.is_accepted);
            let list: Vec<Words> = list.into_iter().flatten().map(Words::of).collect();
            let (list, reply) = (Vec::from_iter(&list), &words[reply]);
            if seen.prompt.tokens() != direct.tokens() {
                self.lacking_name.count(said.lacks_name(&list, reply));
            }
            said.blind_edits(&list, reply).for_each(|is_blind| self.blind_edits.count(is_blind));
            if seen.is_accepted {
                let left = stage.window - seen.tokens;
                let allowance = Some(seen.prompt.allowance).filter(|&it| it > 0).unwrap_or(left);
                self.cut_off.count(reply_tokens > allowance);
                let is_alike = seen.prompt.fixed_hash == previous.fixed_hash;
                let reused = if is_alike { seen.prompt.tokens_shared_with(&previous) } else { 0 };
                self.prefill.add(seen.tokens - reused, 1);
                self.cuts += u32::from(reused < previous.tokens());
                if let Some(folder) = stage.save.as_ref().filter(|_| reused < previous.tokens()) {
                    let name =
                        format!("{:?}-{}-{}.json", stage.api, stage.window, self.refused.whole);
                    std::fs::write(folder.join(name), &seen.body)?;
                }
                previous = seen.prompt;
            }
        }
        Ok(())
    }
}

fn texts(value: &Value) -> Vec<String> {
    let mut texts = Vec::new();
    quotes::strings(value, &mut texts);
    texts
}

impl Stage {
    fn body(&self, items: &[String]) -> String {
        format!(r#"{{{},"{}":[{}]}}"#, self.preamble, self.api.list(), items.join(","))
    }

    fn read(&self, items: &[String]) -> Result<Prompt> {
        self.counter.read(self.api, self.body(items).as_bytes())
    }

    /// `items` is `history` as JSON. Claude Code puts a cache mark on the last.
    fn marked(&self, history: &[Value], items: &[String]) -> Vec<String> {
        let mut items = items.to_vec();
        if let (Some(last), Some(item), Api::Messages) =
            (history.last(), items.last_mut(), self.api)
        {
            *item = marked(last).to_string();
        }
        items
    }

    async fn send(&self, history: &[Value], items: &[String], reply_tokens: u32) -> Result<Seen> {
        let Some(proxy) = &self.proxy else { return self.slide(history, items) };
        let (url, told) = (format!("{}{}", proxy.url, self.api.path()), reply_tokens.to_string());
        self.client.post(&url, &[(COMPLETION_TOKENS, &told)], self.body(items)).await?;
        self.upstream.take_seen().pop().context("nothing reached the upstream")
    }

    /// The first message and the newest whole steps that fit in seven eighths of the window.
    fn slide(&self, history: &[Value], items: &[String]) -> Result<Seen> {
        let starts_step = |&at: &usize| is_reply(&history[at]) && !is_reply(&history[at - 1]);
        let starts: Vec<usize> = (1..history.len()).filter(starts_step).collect();
        let opening = &items[..starts.first().copied().unwrap_or(items.len())];
        let from = |start: usize| [opening, &items[start..]].concat();
        let is_over = |&start: &usize| {
            self.read(&from(start)).is_ok_and(|it| it.tokens() > self.window - self.window / 8)
        };
        let start = starts.get(starts.partition_point(is_over)).or(starts.last());
        let kept = from(start.copied().unwrap_or(items.len()));
        let prompt = Prompt { allowance: 0, ..self.read(&kept)? };
        let tokens = prompt.tokens();
        Ok(Seen {
            body: self.body(&kept).into(),
            prompt,
            tokens,
            is_accepted: tokens < self.window,
        })
    }
}
