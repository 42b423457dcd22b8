//! How likely the model is to need a run of lines, or a name, before the next cut.
//!
//! Each is described by a few features. `cargo sim fit-weights` fits their [`weights`](super::weights)
//! to what real agents went on to use, by logistic regression.

use super::history::{Author, History};
use super::runs::{Run, View};
use super::usage::{File, Name, Usage};

/// A line that a text points to counts for the runs within so many lines of it.
const NEAR: u32 = 8;

/// Each with its name.
pub(super) type Features<const N: usize> = [(&'static str, f32); N];
const RUN_FEATURES: usize = 18;
const NAME_FEATURES: usize = 13;

/// As log odds, apart from a constant.
pub(super) fn score<const N: usize>(features: &Features<N>, weights: &Features<N>) -> f32 {
    features.iter().zip(weights).map(|((_, value), (_, weight))| value * weight).sum()
}

/// For each of a view's runs.
pub(super) fn runs(history: &History, usage: &Usage, view: &View) -> Vec<Features<RUN_FEATURES>> {
    let (step, unknown) = (&history.steps[view.step], File::default());
    let file = view.file.map_or(&unknown, |at| &usage.files[at]);
    // A name that stands in many results says little about any one run.
    let sum = |run: &Run, of: &dyn Fn(&Name) -> f32| {
        let mut names: Vec<usize> = usage.names_in(view.text, run.range.clone()).collect();
        names.sort_unstable();
        names.dedup();
        let telling =
            |name: &Name| of(name) / (1.0 + name.uses[Author::Result as usize] as f32).sqrt();
        names.iter().map(|&at| telling(&usage.names[at])).sum::<f32>().ln_1p()
    };

    let features = |run: &Run| {
        let is_near = |&&(line, _): &&(u32, u32)| {
            run.numbers.is_some_and(|(first, last)| {
                (first.saturating_sub(NEAR)..=last.saturating_add(NEAR)).contains(&line)
            })
        };
        let pointer = file.pointers.iter().find(is_near).map(|&(_, age)| age);

        [
            ("is a file's text", view.is_of_file.into()),
            ("its call names one file", view.file.is_some().into()),
            ("was written", view.is_written.into()),
            ("age", log(step.age)),
            ("age in turns", log(step.turns)),
            ("lines in its view", log(view.lines as u32)),
            ("lines", log(run.lines.len() as u32)),
            ("opens its view", (run.lines.start == 0).into()),
            ("ends its view", (run.lines.end + 1 >= view.lines).into()),
            ("is pointed to", pointer.map_or(0.0, |age| 1.0 / (1.0 + log(age)))),
            ("reads of its file", log(file.reads)),
            ("writes to its file", log(file.writes)),
            ("its file is talked of", (file.heat[0] + file.heat[1]).ln_1p()),
            ("its file is in calls", file.heat[Author::Call as usize].ln_1p()),
            ("its names are talked of", sum(run, &|name| name.heat[0] + name.heat[1])),
            ("its names were ever used", sum(run, &|name| (name.uses[..3] != [0; 3]).into())),
            ("its names are still sent", sum(run, &|name| name.is_kept.into())),
            ("its names", sum(run, &|_| 1.0)),
        ]
    };
    view.runs.iter().map(features).collect()
}

/// `text` is the newest that has it, and `word` is the name itself.
pub(super) fn name(
    history: &History,
    usage: &Usage,
    name: &Name,
    text: usize,
    word: &[u8],
) -> Features<NAME_FEATURES> {
    let (text, uses) = (&history.texts[text], |author: Author| log(name.uses[author as usize]));
    let action = text.step.map(|at| &history.steps[at].action);
    let file = action.and_then(|it| usage.file(&it.arguments[it.paths.first()?]));
    [
        ("uses by the user", uses(Author::User)),
        ("uses in calls", uses(Author::Call)),
        ("uses in results", uses(Author::Result)),
        ("the model has used it", (name.uses[1] + name.uses[2] > 0).into()),
        ("is in use", name.interest().ln_1p()),
        ("age", log(text.age)),
        ("bytes", log(word.len() as u32)),
        ("is a path", word.contains(&b'/').into()),
        ("has a digit", word.iter().any(u8::is_ascii_digit).into()),
        ("is a file that a call named", usage.mentioned_file(word).is_some().into()),
        ("bytes in its text", log(text.source.bytes.len() as u32)),
        ("is from a file", file.is_some().into()),
        ("replies since that file was used", log(file.map_or(text.age, |at| usage.files[at].idle))),
    ]
}

pub(super) fn log(count: u32) -> f32 {
    (count as f32).ln_1p()
}
