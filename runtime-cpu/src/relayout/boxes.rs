//! Cuts a relayout into boxes in which every guard always holds or never does.

use std::ops::Range;

use tensel_core::kernel::{Guard, Relayout};

use crate::loops::inside;

/// Guards that cut across the loops at a slant need more boxes than they are worth.
const MOST_BOXES: usize = 512;

/// The trips of each loop.
pub type Trips = Vec<Range<usize>>;

/// The boxes in which the store happens, each with whether the load fails there.
pub fn unguarded(extents: &[usize], relayout: &Relayout) -> Option<Vec<(Trips, bool)>> {
    let (mut boxes, mut undecided) =
        (Vec::new(), vec![extents.iter().map(|&extent| 0..extent).collect::<Trips>()]);
    while let Some(trips) = undecided.pop() {
        let fails = |guards: &[Guard]| {
            guards.iter().any(|guard| matches!(range(guard, &trips), (least, greatest) if greatest < 0 || least >= guard.extent as i64))
        };
        if fails(&relayout.to.guards) {
            continue;
        }
        let is_fill = fails(&relayout.from.guards);
        let mut guards =
            relayout.to.guards.iter().chain(if is_fill { &[] } else { &relayout.from.guards[..] });
        match guards.find(|guard| matches!(range(guard, &trips), (least, greatest) if least < 0 || greatest >= guard.extent as i64)) {
            Some(guard) => undecided.extend(cut(guard, &trips).take(MOST_BOXES + 1)),
            None => boxes.push((trips, is_fill)),
        }
        if boxes.len() + undecided.len() > MOST_BOXES {
            return None;
        }
    }
    Some(boxes)
}

fn range(guard: &Guard, trips: &Trips) -> (i64, i64) {
    let (start, lens): (Vec<usize>, Vec<usize>) =
        trips.iter().map(|trips| (trips.start, trips.len())).unzip();
    let ((least, greatest), moved) = (guard.index.range(&lens), guard.index.at(&start) - guard.index.offset);
    (least + moved, greatest + moved)
}

/// Cuts along the loop that moves the guard most. Each trip in which it still changes is a box of its own.
fn cut(guard: &Guard, trips: &Trips) -> impl Iterator<Item = Trips> {
    let moving = (0..trips.len()).filter(|&l| trips[l].len() > 1);
    let l = moving.max_by_key(|&l| guard.index.steps[l].abs()).expect("a guard that changes has a loop");
    let with = move |part: Range<usize>| [&trips[..l], &[part], &trips[l + 1..]].concat();
    let ((least, greatest), all) = (range(guard, &with(0..1)), trips[l].clone());
    let (step, extent, spread) = (guard.index.steps[l], guard.extent as i64, greatest - least);
    let sometimes = inside(greatest, step, extent + spread, all.clone());
    let always = inside(least, step, (extent - spread).max(0), sometimes.clone());
    let mixed = (sometimes.start..always.start).chain(always.end..sometimes.end).map(|trip| trip..trip + 1);
    let parts = [all.start..sometimes.start, always, sometimes.end..all.end].into_iter().chain(mixed);
    parts.filter(|part| !part.is_empty()).map(with)
}
