//! Puts a call and its result together, as one action for each command that the call holds.

use super::call::{self, Call};
use super::conventions::Sign;
use super::report::Report;
use super::script::{self, Script};
use super::source::Source;
use super::syntax::Value;
use super::text::Text;
use super::{edits, outcome, speaker};
use crate::base::hash;
use crate::types::facts::{Action, Change, Facts, Job, Kind, Outcome, Speaker};
use crate::types::request::Request;
use crate::types::transcript::Item;

/// A result's further reports are not read.
const MAX_REPORTS: usize = 64;
/// A job's end is told within this many bytes of the start of a result.
const OPENING: usize = 200;

pub(super) fn job(id: &str) -> Job {
    Job(hash::name(id.as_bytes()))
}

/// The facts of a result, which has these texts.
pub(super) fn read(request: &Request, result: &Item, texts: &[Text]) -> Facts {
    let typed = speaker::relayed_words(texts);
    let Some((tool, arguments)) = call_of(request, result) else {
        return Facts { speaker: Speaker::Tool, typed, ..Facts::default() };
    };
    let (calls, script) = calls_in(&tool, arguments.as_ref());
    let (whole, header) = Report::unframed(texts.first().unwrap_or(&tool.head(0)));
    let has_failed = result.is_error || Sign::ScriptFailed.is_in(&header);
    let stated = if has_failed { Some(Outcome::Failed) } else { whole.stated };
    let parts = texts.iter().skip(1).filter(|it| !it.starts_with("<system-reminder>"));
    let parts = [whole.clone()].into_iter().chain(parts.map(|it| Report::unframed(it).0));
    let is_file = script.is_none() && matches!(&calls[..], [only] if only.shows_files);
    let reports = parts.filter(|it| !it.output.is_empty()).flat_map(|it| it.unwrapped(is_file));
    let reports = Vec::from_iter(reports.take(MAX_REPORTS));

    let jobs = Vec::from_iter(calls.iter().flat_map(|it| &it.ids).map(|id| job(id)));
    let says_over = texts.iter().any(|it| Sign::Over.is_in(&it.head(OPENING)));
    let ends_jobs = calls.iter().any(|it| it.stops)
        || says_over
        || reports.iter().any(|it| it.exit_code.is_some());
    let whole = Report { stated, ..whole };
    let mut actions = Vec::from_iter(
        match script {
            None if calls.len() == 1 => pair_with_one(calls, whole, reports),
            _ => pair_with_several(calls, script, whole, reports, Sign::ScriptDone.is_in(&header)),
        }
        .iter()
        .map(|(call, report)| action(call, report)),
    );
    if texts.iter().any(|it| Sign::ChangeNotice.is_in(it)) {
        actions.iter_mut().for_each(|it| it.changes.push(Change::Anything));
    }
    Facts { speaker: Speaker::Tool, typed, actions, jobs, ends_jobs, ..Facts::default() }
}

/// The name of the tool that a result is from, and the arguments that it was given.
fn call_of(request: &Request, result: &Item) -> Option<(Text, Option<Text>)> {
    let (transcript, call) = (&request.transcript, request.transcript.call_of(result)?);
    let text = |ordinal: Option<u16>| {
        let text =
            transcript.texts_of(&transcript[call.item as usize]).get(usize::from(ordinal?))?;
        let source = Source::new(request, call.item as usize, text)?;
        Text::within(&source, source.whole())
    };
    Some((text(call.name)?, text(call.arguments)))
}

fn calls_in(tool: &Text, arguments: Option<&Text>) -> (Vec<Call>, Option<Script>) {
    let json = arguments.and_then(Value::all_of).and_then(|mut it| it.pop());
    let value = json.or(arguments.cloned().map(Value::String)).unwrap_or(Value::Object(Vec::new()));
    // A script is a call's whole input, or its only argument.
    let code = match &value.leaves()[..] {
        [only]
            if only.contains("tools.")
                && !edits::is_patch(only)
                && value.get(Sign::CommandKey).is_none() =>
        {
            Some(*only)
        }
        _ => None,
    };
    match code.and_then(script::read) {
        Some(script) => (
            script.calls.iter().flat_map(|(tool, value)| call::read(tool, value)).collect(),
            Some(script),
        ),
        None => (call::read(tool, &value), None),
    }
}

/// Of several reports, the first that failed tells most. A file's text must be all that there is.
fn pair_with_one(mut calls: Vec<Call>, whole: Report, reports: Vec<Report>) -> Vec<(Call, Report)> {
    calls.iter_mut().filter(|_| reports.len() > 1).for_each(|it| it.prints = None);
    let failed = reports.iter().find(|it| it.stated == Some(Outcome::Failed));
    let report = failed.or(reports.first()).unwrap_or(&whole);
    let stated = if report.stated == Some(Outcome::Refused) {
        report.stated
    } else {
        whole.stated.or(report.stated)
    };
    let report = Report {
        stated,
        exit_code: whole.exit_code.or(report.exit_code),
        output: report.output.clone(),
    };
    calls.into_iter().map(|call| (call, report.clone())).collect()
}

/// Reports pair with calls by their order. Where that is in doubt, they are shown under all the calls together.
fn pair_with_several(
    calls: Vec<Call>,
    script: Option<Script>,
    whole: Report,
    reports: Vec<Report>,
    is_done: bool,
) -> Vec<(Call, Report)> {
    let holds = |fact: fn(&Script) -> bool| script.as_ref().is_none_or(fact);
    let has_errors = reports.iter().any(|it| it.stated.is_none() && Sign::Error.is_in(&it.output));
    let silent = |stated| Report { stated, ..Report::plain(whole.output.head(0)) };
    let printing = calls.iter().filter(|it| it.kind != Kind::Changes).count();
    let all_print = reports.len() == calls.len() && (is_done || whole.stated.is_none());
    let is_paired = (all_print || reports.len() == printing && is_done)
        && (printing <= 1 || holds(|it| it.prints_in_order));
    // A patch returns nothing, and ends the script if it fails.
    let patched =
        (is_done && !has_errors && holds(|it| it.is_straight)).then_some(Outcome::Succeeded);
    let (mut reports, mut pairs, mut joint) = (reports.into_iter(), Vec::new(), None::<Call>);
    for mut call in calls {
        call.prints.take_if(|_| !holds(|it| it.prints_verbatim));
        call.changes.extend((!holds(|it| !it.alters_arguments)).then_some(Change::Anything));
        if is_paired && (all_print || call.kind != Kind::Changes) {
            pairs.extend(reports.next().map(|report| (call, report)));
        } else if call.kind == Kind::Changes {
            pairs.push((call, silent(patched)));
        } else if let Some(joint) = &mut joint {
            joint.subject.extend(call.subject);
            joint.changes.extend(call.changes);
            joint.shows_files |= call.shows_files;
            joint.kind = if joint.kind.only_looks() && call.kind.only_looks() {
                Kind::Prints
            } else {
                Kind::Runs
            };
        } else {
            joint = Some(Call { prints: None, ..call });
        }
    }
    let mut rest = Vec::from_iter(reports);
    match rest.last_mut() {
        Some(last) => last.stated = whole.stated.or(last.stated),
        None if joint.is_some() => rest.push(silent(whole.stated)),
        None => {}
    }
    match (joint, pairs.last_mut()) {
        (Some(joint), _) => pairs.extend(rest.into_iter().map(|report| (joint.clone(), report))),
        (None, Some((_, last))) => *last = rest.pop().unwrap_or_else(|| last.clone()),
        (None, None) => {}
    }
    pairs
}

fn action(call: &Call, report: &Report) -> Action {
    let outcome = outcome::of(call, report);
    let quotes = |texts: &[Text]| texts.iter().map(Text::quote).collect();
    let writes_files = call.kind == Kind::Runs && !call.changes.is_empty();
    Action {
        tool: call.tool.quote(),
        subject: quotes(&call.subject),
        kind: call.kind,
        changes: if outcome == Outcome::Refused && call.kind == Kind::Changes {
            Vec::new()
        } else {
            call.changes.clone()
        },
        defines: quotes(&Vec::from_iter(
            call.subject.iter().filter(|_| writes_files).flat_map(edits::defined),
        )),
        moves: call.moves,
        outcome,
        exit_code: report.exit_code,
        evidence: quotes(&outcome::evidence(call, outcome, &report.output)),
        output: outcome::output(call, outcome, &report.output),
    }
}
