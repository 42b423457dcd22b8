//! The core's decisions, judged in one process by the simulator's independent counts and rules.

mod chats;
mod conventions;
mod distortions;
mod estimates;
mod events;
mod excerpts;
mod false_alarms;
mod folding;
mod growing;
mod guesses;
mod identity;
mod in_force;
mod lean;
mod messages;
mod notes;
mod ollama;
mod pins;
mod priorities;
mod promises;
mod real_files;
mod recall;
mod responses;
mod speakers;
mod steps;
mod stuck;
mod teams;
mod unknown;
mod validity;
mod windows;

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use trimtab_core::{
    Budget, Cuts, Event, Fitter, Format, Policy, Refusal, Sample, Source, Target, Usage, Window,
};
use trimtab_sim::upstream::{Api, Counter, Prompt, Tokenizer};
use trimtab_tests::{chat, prose};

/// A fitter in front of a model that counts with a real tokenizer.
struct Bench {
    fitter: Fitter,
    counter: Counter,
    policy: Policy,
    window: Option<Window>,
    caller: &'static str,
    /// Unset, a body is Chat or Responses by its list.
    api: Option<(Format, Api)>,
    takes_any_allowance: bool,
    distrusts_fallback: bool,
    may_truncate: bool,
    now: SystemTime,
}

#[derive(Debug)]
struct Sent {
    bytes: Vec<u8>,
    prompt: Prompt,
    estimate: u32,
    budget: Budget,
    cuts: Cuts,
    resends: u32,
    events: Vec<Event>,
    warnings: Vec<trimtab_core::Warning>,
    /// `None` if it was refused in the end.
    sample: Option<Sample>,
}

/// A usage object, or the text of a refusal.
type Answer = Result<Value, String>;

impl Bench {
    fn new(window: u32) -> Self {
        Self { window: Some(Window::new(window, Source::Explicit)), ..Self::without_window() }
    }

    fn without_window() -> Self {
        Self {
            fitter: Fitter::new(1),
            counter: Counter::new(Tokenizer::default()),
            policy: Policy::default(),
            window: None,
            caller: "someone",
            api: None,
            takes_any_allowance: false,
            distrusts_fallback: false,
            may_truncate: false,
            now: SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000),
        }
    }

    fn send(&self, body: &Value) -> Sent {
        self.report(body, |prompt| prompt.tokens())
    }

    fn report(&self, body: &Value, count: impl Fn(&Prompt) -> u32) -> Sent {
        self.exchange(body.to_string(), |prompt| Ok(usage(count(prompt))))
    }

    /// The estimate, from a request that teaches nothing.
    fn estimate(&self, body: &Value) -> u32 {
        self.exchange(body.to_string(), |_| Err("no".into())).estimate
    }

    /// For a test that drives the exchange of a Chat request by itself.
    fn fit(&self, body: &Value) -> trimtab_core::Exchange {
        let caller = self.fitter.caller(self.caller.as_bytes());
        let request = self.fitter.read(Format::Chat, caller, body.to_string().into()).unwrap();
        self.fitter.fit(&request, Target::new("upstream", "m", self.window), &self.policy, self.now)
    }

    fn exchange(&self, body: String, upstream: impl Fn(&Prompt) -> Answer) -> Sent {
        let is_chat = body.contains(r#""messages":"#);
        let (format, api) = self.api.unwrap_or(if is_chat {
            (Format::Chat, Api::Chat)
        } else {
            (Format::Responses, Api::Responses)
        });
        let request = self
            .fitter
            .read(format, self.fitter.caller(self.caller.as_bytes()), body.into())
            .unwrap();
        let mut target = Target::new("upstream", request.model().unwrap_or_default(), self.window);
        target.profile.takes_any_allowance = self.takes_any_allowance;
        target.profile.distrusts_fallback = self.distrusts_fallback;
        target.profile.may_truncate = self.may_truncate;
        let mut exchange = self.fitter.fit(&request, target, &self.policy, self.now);
        let mut events = Vec::new();
        loop {
            let bytes = exchange.body().pieces.concat();
            let prompt = self.counter.read(api, &bytes).unwrap_or_default();
            let answer = upstream(&prompt);
            if let Some(refusal) =
                answer.as_ref().err().and_then(|text| Refusal::of(400, text.as_bytes()))
            {
                let recovery = exchange.refused(&refusal);
                events.extend(recovery.event);
                if recovery.resend {
                    continue;
                }
            }
            let (estimate, budget, cuts, resends) =
                (exchange.estimate(), *exchange.budget(), exchange.cuts(), exchange.resends());
            let warnings = exchange.warnings();
            let sample = answer.ok().map(|reply| {
                let delivery = exchange.delivered();
                let lesson = self.fitter.learn(
                    delivery.receipt,
                    Usage::of_reply(format, reply.to_string().as_bytes()).as_ref(),
                );
                events.extend(delivery.events.into_iter().chain(lesson.event));
                lesson.sample
            });
            return Sent {
                bytes,
                prompt,
                estimate,
                budget,
                cuts,
                resends,
                events,
                warnings,
                sample,
            };
        }
    }
}

impl Sent {
    fn error(&self) -> f64 {
        off(self.estimate, self.prompt.tokens())
    }

    fn has_moved(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Trim { .. }))
    }

    fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap()
    }
}

fn usage(tokens: u32) -> Value {
    json!({"usage": {"prompt_tokens": tokens, "input_tokens": tokens}, "prompt_eval_count": tokens})
}

fn off(estimate: u32, truth: u32) -> f64 {
    (f64::from(estimate) / f64::from(truth) - 1.0).abs()
}

fn message(role: &str, content: impl Into<Value>) -> Value {
    json!({"role": role, "content": content.into()})
}

fn request(messages: &[Value]) -> Value {
    json!({"model": "m", "messages": messages})
}

fn asking(content: impl Into<Value>) -> Value {
    request(&[message("user", content)])
}

fn step(id: usize, result: impl Into<Value>) -> [Value; 2] {
    let call = json!({"id": format!("c{id}"), "type": "function", "function": {"name": "run", "arguments": "{}"}});
    [
        json!({"role": "assistant", "content": null, "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": format!("c{id}"), "content": result.into()}),
    ]
}
