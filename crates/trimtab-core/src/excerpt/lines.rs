//! Quotes what is known of a file, or of a call's output.

use crate::history::view::{Line, View};
use crate::types::addition::{Piece, Style};

/// The lines of a view that are `wanted`, by their places in it. Each gap between them is marked.
pub(super) fn pieces(view: &View, wanted: impl Fn(usize) -> bool) -> Vec<Piece> {
    let (mut pieces, mut last) = (Vec::<Piece>::new(), None::<&Line>);
    let is_shown = |at: usize| view.lines.get(at).is_some_and(|it| !it.is_gap() && wanted(at));
    for (at, line) in view.lines.iter().enumerate().filter(|&(at, _)| is_shown(at)) {
        let opens_run = at == 0 || !is_shown(at - 1);
        let style = if line.is_numbered { Style::Numbered } else { Style::Lines };
        let mut parts = line.parts.iter().map(|it| Piece::new(it.quote(), Style::SameLine));
        let Some(mut first) = parts.next().map(|it| Piece { style, ..it }) else { continue };
        if let Some(number) =
            view.first.filter(|_| opens_run).map(|it| it.saturating_add(at as u32))
        {
            let more = (at + 1..).take_while(|&at| is_shown(at)).count() as u32;
            pieces.push(Piece::marker(
                first.quote,
                Style::Shown(number, number.saturating_add(more)),
            ));
        }
        first.gaps.before = opens_run && view.first.is_none();
        match pieces.last_mut() {
            Some(run) if !opens_run && last.is_some_and(|it| it.is_followed_by(line)) => {
                run.quote.end = first.quote.end
            }
            _ => pieces.push(first),
        }
        pieces.extend(parts);
        let ends_file = view.is_whole && at + 1 == view.lines.len();
        pieces
            .last_mut()
            .into_iter()
            .for_each(|it| it.gaps.after = !is_shown(at + 1) && !ends_file);
        last = Some(line);
    }
    pieces
}
