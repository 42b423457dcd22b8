//! A program written against `trimtab-core` 0.1.0 that names every public item with its type. It
//! must compile unchanged against every later release: add to it, and never edit it.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::num::NonZeroU32;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned as Read;
use trimtab_core::{
    Breakdown, Budget, Caller, Cuts, Delivery, Event, Exchange, Fitter, Footprint, Format, Lesson,
    MessageCost, Mode, Opening, Outgoing, OverflowKind, Oversize, Policy, Receipt, Record,
    RecordKey, Recovery, Refusal, Request, Role, Sample, Snapshot, Source, StreamReader, Target,
    Unreadable, Usage, Window,
};

macro_rules! implement {
    ($($($kind:ty),+: $bounds:tt;)*) => {$({ implement!(@check $bounds); $(check::<$kind>();)+ })*};
    (@check [$($bounds:tt)*]) => { fn check<T: Send + Sync + Unpin + $($bounds)*>() {} };
}

macro_rules! fields {
    ($($kind:ty { $($field:ident: $type:ty),* })*) => {
        $(let _ = |it: $kind| { $(let _: $type = it.$field;)* };)*
    };
}

/// An enum that may grow needs the last arm. With a closed one, it is an error.
macro_rules! open_enums {
    ($($kind:ident { $($variant:ident),* })*) => {$(
        #[deny(unreachable_patterns)]
        let _ = |it: $kind| match it { $($kind::$variant { .. } => true,)* _ => false };
    )*};
}

#[test]
fn traits_fields_and_variants() {
    implement! {
        Window, Budget: [Copy + Debug + Eq + Serialize + Read];
        Source: [Copy + Debug + Eq + Hash + Serialize + Read];
        Cuts: [Copy + Debug + Default + Eq + Serialize + Read];
        Mode, OverflowKind, Role: [Copy + Debug + Eq + Serialize];
        Oversize, Sample: [Copy + Debug + Eq];
        Format, Role: [Copy + Debug + Default + Eq];
        Caller: [Copy + Debug + Default + Eq + Hash];
        Unreadable: [Copy + Eq + std::error::Error];
        RecordKey: [Copy + Debug + Eq + Display];
        Target: [Copy + Debug];
        Event: [Clone + Debug + PartialEq + Serialize];
        Policy, Request: [Clone + Debug + Default + PartialEq];
        Usage: [Clone + Debug + Default + Eq];
        Refusal: [Clone + Debug + Eq];
        Breakdown, MessageCost: [Clone + Debug + Serialize];
        Record, Footprint: [Clone + Debug];
        Snapshot: [Debug + Default + Serialize + Read];
        Recovery: [Debug + Default];
        Fitter, Lesson, Opening, StreamReader: [Debug];
        Outgoing: [Clone];
        Exchange, Delivery, Receipt: [Sized];
    }
    fields! {
        Window { tokens: u32, input_limit: Option<u32>, source: Source }
        Budget { source: Source, window: u32, input_limit: Option<u32>, reserve: u32, derived_budget: u32,
            max_prompt_tokens: Option<u32>, fallback_window: u32, capped: bool, effective_budget: u32 }
        Policy { mode: Mode, reserve: Option<u32>, max_prompt_tokens: Option<NonZeroU32>, fallback_window: u32,
            trim_to: f64, oversize: Option<Oversize>, keep_first: bool, keep_tools: Vec<String>,
            clear_after_turns: u32, margin: f64, ask_usage: bool, evidence_ttl: Duration }
        Cuts { dropped: u32, cleared: u32, clipped: u32 }
        Target { upstream: &str, model: &str, window: Option<Window>, may_truncate: bool, reports_usage: bool }
        Outgoing { pieces: Vec<Bytes>, is_edited: bool, asks_usage: bool }
        Delivery { events: Vec<Event>, has_unannounced_change: bool, receipt: Receipt }
        Recovery { resend: bool, event: Option<Event>, sample: Option<Sample> }
        Lesson { sample: Sample, event: Option<Event>, scale: f64 }
        Breakdown { fixed_tokens: u32, margin: u32, messages: Vec<MessageCost> }
        MessageCost { role: Role, tokens: u32, sent_tokens: u32, fate: &'static str, content: Option<Range<usize>> }
    }
    open_enums! {
        Format { Chat, Responses }
        Source { Explicit, ProviderModelInfo, Catalog, Fallback, OverflowError, ObservedTruncation }
        Event { Budget, Trim, Overflow }
        OverflowKind { Refused, Truncated }
        Mode { Trim, Observe }
        Oversize { Forward, Clip, Reject }
        Role { System, User, Assistant, Tool }
        Opening { Undecided, Reply, Error }
        Unreadable { Malformed, TooDeep, TooManyMessages, NoMessages, RepeatedField, OnServer }
        Sample { Taken, Media, Changed, Outvoted, Absent, Zero, Truncated, Inflated, Searched,
            CachedAboveTotal, InexactError }
    }
    let _: fn(&'static str) -> _ = Unreadable::OnServer;
    let _: fn(Option<Refusal>) -> _ = Opening::Error;
    // This one was released closed, so it cannot grow.
    let _: fn(Record) -> (RecordKey, Vec<u8>) = |record| match record {
        Record::Set(key, value) | Record::SetIfAbsent(key, value) => (key, value),
        Record::Remove(key) => (key, Vec::new()),
    };
    let _ = |event: Event| match event {
        Event::Budget { budget, previous_budget, .. } => {
            let _: (Budget, Option<u32>) = (budget, previous_budget);
        }
        Event::Trim { mode, effective_budget, estimate_before, estimate_after, .. } => {
            let _: (Mode, [u32; 3]) = (mode, [effective_budget, estimate_before, estimate_after]);
        }
        Event::Overflow {
            kind,
            estimate,
            reported_tokens,
            stated_limit,
            window,
            source,
            resent,
            ..
        } => {
            let _: (OverflowKind, [u32; 2], Source, bool) =
                (kind, [estimate, window], source, resent);
            let _: [Option<u32>; 2] = [reported_tokens, stated_limit];
        }
        _ => {}
    };
    let _: fn(Event) -> Option<[u32; 6]> = |event| match event {
        Event::Trim {
            dropped,
            cleared,
            clipped,
            dropped_tokens,
            cleared_tokens,
            clipped_tokens,
            ..
        } => Some([dropped, cleared, clipped, dropped_tokens, cleared_tokens, clipped_tokens]),
        _ => None,
    };
}

#[test]
fn functions() -> Result<(), Unreadable> {
    let (fitter, policy, now) = (Fitter::new(1_u128), Policy::default(), SystemTime::UNIX_EPOCH);
    let (caller, window): (Caller, Window) =
        (fitter.caller(b"key"), Window::new(800, Source::Explicit));
    let format: Format = Format::of_path("/v1/chat/completions").unwrap();
    let body = serde_json::json!({"model": "m", "messages": trimtab_tests::chat(1, 20)});
    let request: Request = fitter.read(format, caller, Bytes::from(body.to_string()))?;
    assert_eq!(
        (request.model(), request.format(), request.caller(), request.is_stream()),
        (Some("m"), Format::Chat, caller, false)
    );

    let target = Target::new("upstream", "m", Some(window));
    let mut exchange: Exchange<'_> = fitter.fit(&request, target, &policy, now);
    assert_eq!(exchange.budget(), &Budget::new(window, None::<u32>, &policy));
    let _: [u32; 3] = [exchange.estimate(), exchange.original_estimate(), exchange.resends()];
    let _: (Mode, u64, bool) = (exchange.mode(), exchange.conversation(), exchange.is_rejected());
    let _: (Option<u32>, Outgoing, Breakdown) =
        (exchange.lowered_allowance(), exchange.body(), exchange.breakdown());
    assert!([exchange.cuts(), exchange.tokens_cut()].iter().all(|it| !Cuts::is_empty(it)));

    let refusal: Refusal = Refusal::of(400_u16, b"prompt is too long: 600 tokens > 500").unwrap();
    assert!(Refusal::is_possible(400_u16) && refusal.is_overflow());
    assert_eq!([refusal.limit(), refusal.prompt_tokens()], [Some(500_u32), Some(600)]);
    let recovery: Recovery = exchange.refused(&refusal);
    assert!(recovery.resend);

    let event = b"data: {\"usage\":{\"prompt_tokens\":300}}\n\n";
    let mut reader = StreamReader::new(format, false);
    reader.push(Bytes::from_static(event), |_: Bytes| {});
    let _: (Bytes, bool, Opening) =
        (reader.finish(), reader.is_complete(), Opening::of(format, event));
    let usage: Usage = Usage::of_reply(format, &event[5..]).unwrap();
    assert_eq!(reader.usage(), Some(&usage));
    assert_eq!([usage.prompt_tokens(), usage.cached_tokens()], [Some(300_u32), None]);

    let footprint: Footprint = exchange.footprint();
    let lesson: Lesson = fitter.learn(exchange.delivered().receipt, Some(&usage));
    let _: [&'static str; 3] =
        [lesson.sample.label(), window.source.label(), Unreadable::TooDeep.label()];
    let _: (bool, Vec<Record>) = (lesson.sample.is_believed(), fitter.records(&footprint, now));
    let wanted: Vec<RecordKey> = fitter.wanted(&request, &target, now);
    assert!(wanted[0].is_lasting() && !fitter.absorb(wanted[0], b"?"));
    let snapshot: Snapshot = fitter.snapshot();
    fitter.restore(snapshot);
    Ok(())
}
