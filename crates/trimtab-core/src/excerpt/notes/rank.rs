//! How likely the model is to need a line or a name before the next cut, as log odds.
//!
//! The weights are those of a logistic regression on what real agents went on to use.

use super::index::{Author, Index, Line};

/// The share of a line's relevance that reaches the next line.
const NEIGHBOUR: f32 = 0.7;
/// A shorter line seldom holds anything that the model could not write by itself.
const SHORT_LINE: usize = 32;

pub(super) struct Ranks<'a> {
    index: &'a Index<'a>,
    /// For each group, how much its file or command has been used lately.
    groups: Vec<f32>,
    /// For each line, how much its names have, and how much those of the lines around it.
    lines: Vec<(f32, f32)>,
}

impl<'a> Ranks<'a> {
    pub(super) fn of(index: &'a Index) -> Self {
        let heat = |name: usize| index.names[name].heat;
        let groups =
            index.groups.iter().map(|it| index.names_in(&it.names).map(heat).fold(0.0, f32::max));
        // A name that stands in many results says little about any one line.
        let telling = |name: usize| {
            heat(name) / (1.0 + index.names[name].uses[Author::Result as usize] as f32).sqrt()
        };
        let own =
            |line: &Line| (index.names_in(&line.names).map(telling).sum::<f32>().ln_1p(), 0.0);
        let mut lines: Vec<(f32, f32)> = index.lines.iter().map(own).collect();
        let text_of = |at: usize| (index.lines[at].piece.item, index.lines[at].piece.text);
        let mut spread = |order: &mut dyn Iterator<Item = usize>| {
            let (mut carried, mut text) = (0.0, None);
            for at in order {
                carried = if text.replace(text_of(at)) == Some(text_of(at)) {
                    NEIGHBOUR * carried
                } else {
                    0.0
                };
                lines[at].1 += carried;
                carried += lines[at].0;
            }
        };
        spread(&mut (0..index.lines.len()));
        spread(&mut (0..index.lines.len()).rev());
        Self { index, groups: groups.map(f32::ln_1p).collect(), lines }
    }

    pub(super) fn line(&self, at: usize) -> f32 {
        let (line, (own, around)) = (&self.index.lines[at], self.lines[at]);
        let called = self
            .index
            .names_in(&line.names)
            .map(|name| self.index.names[name].uses[Author::Call as usize]);
        let (author, weight_of_file) = match line.author {
            Author::Call => (1.3, -0.1),
            Author::Result => (0.0, 0.3),
            _ => (-0.5, 0.0),
        };
        author + weight_of_file * self.groups[line.group as usize] - 0.45 * log(line.age)
            + 0.15 * own
            + 1.45 * around.ln_1p()
            + 0.6 * log(line.copies)
            + 0.3 * log(called.max().unwrap_or(0))
            - 1.1 * log(line.piece.len() as u32)
            - 2.7 * f32::from(line.piece.len() < SHORT_LINE)
    }

    /// `place` is the newest line that has it.
    pub(super) fn name(&self, at: usize, place: usize) -> f32 {
        let (name, line) = (&self.index.names[at], &self.index.lines[place]);
        let ([by_user, by_assistant, in_calls, in_results], (own, around)) =
            (name.uses, self.lines[place]);
        0.55 * log(by_user)
            + 0.6 * log(by_assistant)
            + 0.7 * log(in_calls)
            + 0.25 * log(in_results)
            + 0.85 * f32::from(by_assistant + in_calls > 0)
            + 1.15 * (own + around).ln_1p()
            - 0.85 * name.heat.ln_1p()
            - 0.4 * log(line.age)
            - 0.4 * log(line.names.len() as u32)
    }
}

pub(super) fn log(count: u32) -> f32 {
    (count as f32 + 1.0).ln()
}
