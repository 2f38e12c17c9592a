//! Undoing moves after a dead end. Each undoing rewrites the nogood so that it holds before the move.

use super::descent::{Descent, Move};
use super::skyline::Mark;

impl Descent<'_> {
    /// Goes back to the last placing that had a part in the dead end, and refuses it. Returns false
    /// if there is none.
    pub(super) fn backtrack(&mut self) -> bool {
        while let Some((mark, undone)) = self.moves.pop() {
            match undone {
                Move::Place { item } => {
                    if self.undo_place(mark, item) {
                        self.refuse(item);
                        return true;
                    }
                }
                Move::Refuse { item, reasons } => self.undo_refuse(mark, item, reasons),
                Move::Lift { item, rise } => self.undo_lift(mark, item, rise),
            }
        }
        false
    }

    /// Returns whether the nogood relied on the move. A neighbour that it pushed up would have been
    /// pushed from any offset too high to fit below.
    fn undo_place(&mut self, mark: Mark, item: usize) -> bool {
        let mut relied = false;
        self.skyline.undo(mark, |other, old| {
            if let Some(assumption) = self.nogood.beyond(other, old.height()) {
                assumption.at_least =
                    old.height().min(self.offsets[item] - self.problem.items[other].size + 1);
                relied = true;
            }
        });
        relied
    }

    /// If the nogood relies on the waiting, it and the reasons for the refusal cover both cases.
    fn undo_refuse(&mut self, mark: Mark, item: usize, reasons: usize) {
        let mut relied = false;
        self.group.clear();
        self.skyline.undo(mark, |twin, _| {
            relied |= self.nogood.get(twin).is_some_and(|assumption| std::mem::take(&mut assumption.waits));
            self.group.push(twin);
        });
        if relied {
            for reason in &self.refutations[reasons..] {
                self.nogood.assume(reason.item, reason.at_least).waits |= reason.waits;
            }
            let offset = self.skyline.item(item).height();
            for &twin in &self.group {
                self.nogood.assume(twin, offset);
            }
            // The item can change places with what nests in it only if none of that starts lower.
            for id in self.skyline.unplaced(self.problem.span(item)) {
                let other = self.problem.rectangles[id].item;
                if self.nogood.get(other).is_some() && self.problem.nests(other, item) {
                    self.nogood.assume(other, offset);
                }
            }
        }
        self.refutations.truncate(reasons);
    }

    /// Only as much of the rise is explained as the nogood needs, which keeps it general.
    fn undo_lift(&mut self, mark: Mark, item: usize, rise: i64) {
        let mut needed = 0;
        self.skyline.undo(mark, |member, old| {
            if let Some(assumption) = self.nogood.beyond(member, old.height()) {
                needed = needed.max(std::mem::take(&mut assumption.at_least) - old.height());
            }
        });
        if needed > 0 {
            self.find_supports(item);
            self.explain_lift(needed.min(rise));
        }
    }
}
