//! Programs that use `trimtab-core` as its documentation says. They must compile against every
//! later release.

use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use trimtab_core::{
    Budget, Caller, Cuts, Delivery, Event, Exchange, Fitter, Format, Lesson, Mode, Outgoing,
    OverflowKind, Oversize, Policy, Profile, Receipt, Recovery, Refusal, Request, Sample, Source,
    StreamReader, Target, Unreadable, Usage, Window,
};

#[test]
fn the_documented_use() -> Result<(), Unreadable> {
    let (fitter, policy) = (Fitter::new(0x5eed), Policy::default());
    let target = Target::new("upstream", "m", Some(Window::new(800, Source::Explicit)));
    for is_stream in [false, true] {
        let body =
            serde_json::json!({"messages": trimtab_tests::chat(is_stream.into(), 20)}).to_string();
        let request = fitter.read(Format::Chat, fitter.caller(&[is_stream.into()]), body.into())?;
        let mut exchange = fitter.fit(&request, target, &policy, SystemTime::now());
        assert!(exchange.cuts().dropped > 0 && exchange.estimate() < exchange.original_estimate());
        assert!(exchange.estimate() <= exchange.budget().effective_budget);
        let first: Vec<u8> = exchange.body().pieces.concat();

        let refusal = Refusal::of(400, b"prompt is too long: 600 tokens > 500").unwrap();
        assert!(
            exchange.refused(&refusal).resend
                && exchange.body().pieces.concat().len() < first.len()
        );

        let mut stream = StreamReader::new(Format::Chat, false);
        stream.push(b"data: {\"usage\":{\"prompt_tokens\":300}}\n\n"[..].into(), drop);
        let whole = Usage::of_reply(Format::Chat, br#"{"usage":{"prompt_tokens":300}}"#);
        assert!(whole.is_some() && whole.as_ref() == stream.usage());
        fitter.learn(exchange.delivered().receipt, whole.as_ref());
    }
    Ok(())
}

/// Compiles only if the struct, or the variant, has these public fields with these types.
macro_rules! fields {
    ($owner:ident $(:: $variant:ident)? { $($field:ident: $kind:ty),* $(,)? }) => {
        #[allow(irrefutable_let_patterns)]
        const _: fn($owner) = |value| {
            if let $owner $(::$variant)? { $($field,)* .. } = value {
                $(let _: $kind = $field;)*
            }
        };
    };
}

// The rest is every name that 0.3.0 documents, with its type. The compiler checks them.

const _: fn(u128) -> Fitter = Fitter::new;
const _: fn(&Fitter, &[u8]) -> Caller = Fitter::caller;
const _: fn(&Fitter, Format, Caller, Bytes) -> Result<Request, Unreadable> = Fitter::read;
const _: fn(&Fitter, &Request, Target, &Policy, SystemTime) -> Exchange = Fitter::fit;
const _: fn(&Fitter, Receipt, Option<&Usage>) -> Lesson = Fitter::learn;
const _: fn(&Fitter, Receipt, Option<&Refusal>) -> Option<Event> = Fitter::learn_error;

const _: fn(&Request) -> Option<&str> = Request::model;
const _: fn(&Request) -> Format = Request::format;
const _: fn(&Request) -> bool = Request::is_stream;
const _: fn(&str) -> Option<Format> = Format::of_path;
const _: fn(Unreadable) -> &'static str = Unreadable::label;

const _: fn(&Exchange) -> Outgoing = Exchange::body;
const _: fn(&mut Exchange, &Refusal) -> Recovery = Exchange::refused;
const _: fn(&Exchange) -> Delivery = Exchange::delivered;
const _: fn(&Exchange) -> &Budget = Exchange::budget;
const _: [fn(&Exchange) -> u32; 3] =
    [Exchange::estimate, Exchange::original_estimate, Exchange::resends];
const _: fn(&Exchange) -> Cuts = Exchange::cuts;
const _: fn(&Exchange) -> bool = Exchange::is_rejected;
const _: fn(&Cuts) -> bool = Cuts::is_empty;

const _: fn(u16, &[u8]) -> Option<Refusal> = Refusal::of;
const _: fn(Format, &[u8]) -> Option<Usage> = Usage::of_reply;
const _: [fn(&Usage) -> Option<u32>; 3] =
    [Usage::prompt_tokens, Usage::cached_tokens, Usage::output_tokens];
const _: fn(Sample) -> &'static str = Sample::label;
const _: fn(Sample) -> bool = Sample::is_believed;

const _: fn(Format, bool) -> StreamReader = StreamReader::new;
const _: fn(&mut StreamReader, Bytes, fn(Bytes)) = StreamReader::push;
const _: fn(&StreamReader) -> Option<&Usage> = StreamReader::usage;
const _: fn(&StreamReader) = |stream| drop(stream.outcome());
const _: fn(&StreamReader) -> bool = StreamReader::is_complete;
const _: fn(&mut StreamReader) -> Bytes = StreamReader::finish;

const _: fn(u32, Source) -> Window = Window::new;
const _: fn(Source) -> &'static str = Source::label;
const _: fn(Window, Option<u32>, &Policy) -> Budget = Budget::new;
const _: fn(&'static str, &'static str, Option<Window>) -> Target<'static> = Target::new;

fields!(Target { upstream: &str, model: &str, profile: Profile });
fields!(Window { tokens: u32, input_limit: Option<u32>, source: Source });
fields!(Outgoing { pieces: Vec<Bytes>, is_edited: bool, asks_usage: bool });
fields!(Cuts { dropped: u32, cleared: u32, clipped: u32, folded: u32 });
fields!(Recovery { resend: bool, is_reply: bool, event: Option<Event>, sample: Option<Sample> });
fields!(Delivery { events: Vec<Event>, has_unannounced_change: bool, receipt: Receipt });
fields!(Lesson { sample: Sample, event: Option<Event>, scale: f64 });
fields!(Profile {
    window: Option<Window>, may_truncate: bool, reports_usage: bool, takes_any_allowance: bool,
    distrusts_fallback: bool, shows_all_tools: bool, summarises: bool,
});
fields!(Policy {
    mode: Mode, reserve: Option<u32>, max_prompt_tokens: Option<NonZeroU32>, fallback_window: u32,
    trim_to: Option<f64>, notes: f64, recall: f64, oversize: Option<Oversize>, keep_first: bool,
    keep_tools: Vec<String>, fold_tools: bool, clear_after_turns: u32, margin: f64, ask_usage: bool,
    evidence_ttl: Duration,
});
fields!(Budget {
    source: Source, window: u32, input_limit: Option<u32>, reserve: u32, derived_budget: u32,
    max_prompt_tokens: Option<u32>, fallback_window: u32, capped: bool, effective_budget: u32,
});
fields!(Event::Budget { budget: Budget, previous_budget: Option<u32> });
fields!(Event::Trim {
    mode: Mode,
    effective_budget: u32,
    estimate_before: u32,
    estimate_after: u32,
    dropped: u32,
    cleared: u32,
    clipped: u32,
    folded: u32,
    folded_tokens: u32,
    dropped_tokens: u32,
    cleared_tokens: u32,
    clipped_tokens: u32,
    notes: u32,
    recalled: u32,
});
fields!(Event::Overflow {
    kind: OverflowKind, estimate: u32, reported_tokens: Option<u32>, stated_limit: Option<u32>,
    window: u32, source: Source, resent: bool,
});

const _: &[Format] = &[Format::Chat, Format::Responses, Format::Messages, Format::Ollama];
const _: &[Mode] = &[Mode::Trim, Mode::Observe];
const _: &[Oversize] = &[Oversize::Forward, Oversize::Clip, Oversize::Reject];
const _: &[OverflowKind] = &[OverflowKind::Refused, OverflowKind::Truncated];
const _: &[Source] = &[
    Source::Explicit,
    Source::ProviderModelInfo,
    Source::Catalog,
    Source::Fallback,
    Source::OverflowError,
    Source::ObservedTruncation,
    Source::Request,
];
const _: &[Unreadable] = &[
    Unreadable::Malformed,
    Unreadable::TooDeep,
    Unreadable::TooManyMessages,
    Unreadable::NoMessages,
    Unreadable::RepeatedField,
    Unreadable::OnServer("field"),
];
const _: &[Sample] = &[
    Sample::Taken,
    Sample::Media,
    Sample::Changed,
    Sample::Outvoted,
    Sample::Absent,
    Sample::Zero,
    Sample::Truncated,
    Sample::Inflated,
    Sample::Searched,
    Sample::CachedAboveTotal,
    Sample::InexactError,
    Sample::Undercounted,
    Sample::Unconfirmed,
];
