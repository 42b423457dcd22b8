//! The last rung: whole steps and turns go, oldest first, and those that are held last.

use std::collections::VecDeque;
use std::ops::Range;

use super::Ladder;
use super::turns::{self, Hold, Step};
use crate::types::plan::Fate;
use crate::types::transcript::{Role, Worth};

/// An opening that does not fit is clipped to this share of what there is for it.
const SHRUNK: f64 = 0.8;

impl Ladder<'_> {
    /// `opening` holds the entries that stay for the opening's sake.
    pub(super) fn drop(&mut self, steps: &mut [Step], opening: &[usize]) {
        let super::Limits { room, ceiling, .. } = self.limits;
        self.drop_oldest(steps, room / 10.0);
        for hold in [Hold::Held, Hold::Opening, Hold::Needed] {
            let others = self.total - self.cost_of(opening.iter().copied());
            if self.total > ceiling && hold == Hold::Opening && others < ceiling {
                self.level(opening.to_vec(), SHRUNK * (ceiling - others));
            }
            if self.total > ceiling {
                steps.iter_mut().filter(|it| it.hold == hold).for_each(|it| it.hold = Hold::None);
                self.target = self.target.min(ceiling);
                self.drop_oldest(steps, 0.0);
            }
        }
        self.drop_lasting(steps);
        self.drop_stranded_systems(steps);
    }

    /// Of the system messages that the cut passes, the newest stay, up to `system_allowance`.
    fn drop_oldest(&mut self, steps: &[Step], system_allowance: f64) {
        let (mut passed_systems, mut carried) = (VecDeque::new(), 0.0);
        let has_user = steps.iter().any(|step| step.role == Role::User);
        for turn in turns::turns(steps) {
            // Replies before the first user message go all at once, or the history opens mid-reply.
            let goes_whole = has_user && turn.opener().is_none();
            let (stays, closer) = (turn.stays(), turn.closer().or(turn.opener()));
            for (position, step) in turn.0.iter().enumerate() {
                if step.is_pinned
                    || step.hold > Hold::None
                    || self.entries[step.range.start].worth == Worth::Lasting
                {
                    continue;
                }
                if self.is_done() && step.role != Role::System && !(goes_whole && position > 0) {
                    return;
                }
                let is_closer = closer.is_some_and(|closer| std::ptr::eq(closer, step));
                if step.role == Role::System {
                    carried += self.cost_of(step.range.clone());
                    passed_systems.push_back(step.range.clone());
                    while carried > system_allowance
                        && let Some(oldest) = passed_systems.pop_front()
                    {
                        carried -= self.cost_of(oldest.clone());
                        self.drop_all(oldest);
                    }
                } else if is_closer && !stays {
                    self.drop_all(turn.opener().map_or(0..0, |opener| opener.range.clone()));
                    self.drop_all(step.range.clone());
                } else if is_closer {
                    self.clear_step(step);
                } else if !is_closer && step.role != Role::User {
                    self.drop_all(step.range.clone());
                }
            }
        }
    }

    /// Only when they are what overflows. Then the oldest go, down to half the room that is left.
    fn drop_lasting(&mut self, steps: &[Step]) {
        let lasting = self.lasting(steps);
        let others = self.total - self.cost_of(lasting.iter().copied());
        if self.total > self.limits.ceiling && others <= self.limits.ceiling {
            for index in lasting {
                if self.total > others.midpoint(self.limits.ceiling) {
                    self.set(index, Fate::Dropped, 0.0);
                }
            }
        }
    }

    /// Some templates refuse a system message after a reply, so a cut must not put one there.
    fn drop_stranded_systems(&mut self, steps: &[Step]) {
        let (mut follows, mut followed) = (Role::System, Role::System);
        for step in steps {
            let is_stranded =
                matches!(follows, Role::Assistant | Role::Tool) && follows != followed;
            if step.role == Role::System && !step.is_pinned && is_stranded {
                self.drop_all(step.range.clone());
            }
            let last = &self.entries[step.range.end - 1];
            followed = last.role;
            if last.fate != Fate::Dropped {
                follows = last.role;
            }
        }
    }

    fn drop_all(&mut self, range: Range<usize>) {
        for index in range {
            if self.entries[index].worth != Worth::Lasting {
                self.set(index, Fate::Dropped, 0.0);
            }
        }
    }
}
