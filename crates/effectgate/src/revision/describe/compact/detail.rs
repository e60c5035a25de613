//! How much a view shows, and the order in which it gives things up.

/// No limit.
pub(super) const ALL: usize = usize::MAX;

const FEW_WORDS: usize = 50;

/// The limits of one view.
#[derive(Clone, Copy)]
pub(super) struct Detail {
    /// The characters of a description.
    pub(super) text: usize,
    /// How far down parts stay open. A required member is one step down, and an optional one two.
    pub(super) reach: usize,
    /// The values of an `enum`.
    pub(super) values: usize,
    /// The optional members of an object that have a schema.
    pub(super) optional: usize,
    /// The members without a schema that are at least named.
    pub(super) named: usize,
    /// The required members of an object, and the alternatives of a choice.
    pub(super) essential: usize,
    /// The bytes that may go to opening parts that are out of reach.
    pub(super) spare: usize,
}

impl Detail {
    pub(super) const WHOLE: Self = Self {
        text: ALL,
        reach: ALL,
        values: ALL,
        optional: ALL,
        named: ALL,
        essential: ALL,
        spare: 0,
    };

    /// The characters of a description that is so many steps down. What is required at the top
    /// keeps a few words for as long as every optional member has a schema.
    pub(super) fn text_at(self, steps: usize) -> usize {
        if steps <= 1 && self.optional == ALL { self.text.max(FEW_WORDS) } else { self.text }
    }

    const fn folded(text: usize, reach: usize, values: usize) -> Self {
        Self { text, reach, values, ..Self::WHOLE }
    }

    const fn listed(optional: usize, named: usize) -> Self {
        Self { optional, named, ..Self::folded(0, 0, 8) }
    }

    const fn counted(essential: usize) -> Self {
        Self { essential, values: essential, ..Self::listed(0, essential) }
    }
}

/// Lengths to clip descriptions to, the longest first.
pub(super) const TEXT_LENGTHS: [usize; 7] = [ALL, 1000, 400, 240, 160, 100, 50];

/// Beyond this length, a description is worth less than a part that could be opened.
pub(super) const AMPLE_TEXT: usize = 240;

/// Ever smaller views.
pub(super) const LADDER: [Detail; 32] = [
    Detail::folded(160, ALL, ALL),
    Detail::folded(100, ALL, ALL),
    Detail::folded(100, 8, ALL),
    Detail::folded(100, 6, ALL),
    Detail::folded(100, 4, ALL),
    Detail::folded(100, 3, ALL),
    Detail::folded(100, 2, ALL),
    Detail::folded(50, 2, ALL),
    Detail::folded(50, 1, ALL),
    Detail::folded(50, 1, 200),
    Detail::folded(50, 1, 40),
    Detail::folded(50, 1, 12),
    Detail::folded(0, 1, 12),
    Detail::folded(50, 0, 12),
    Detail::folded(0, 0, 12),
    Detail::listed(128, ALL),
    Detail::listed(64, ALL),
    Detail::listed(48, ALL),
    Detail::listed(32, ALL),
    Detail::listed(24, ALL),
    Detail::listed(16, ALL),
    Detail::listed(8, ALL),
    Detail::listed(8, 512),
    Detail::listed(8, 256),
    Detail::listed(8, 128),
    Detail::listed(4, 64),
    Detail::listed(0, 16),
    Detail::counted(64),
    Detail::counted(24),
    Detail::counted(8),
    Detail::counted(1),
    Detail::counted(0),
];
