//! What a device can do, and the sizes that suit it.

/// The code of the trap that [`Target::traps_out_of_bounds`] asks for.
pub(crate) const OUT_OF_BOUNDS: u32 = u32::MAX - 1;

/// The limits and features of a device, as plain data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// What kind of device it is, which decides tile sizes.
    pub class: AdapterClass,
    /// The storage bindings that a shader may have.
    pub storage_bindings: usize,
    /// The bytes that one storage binding may show: at least 256.
    pub binding_bytes: usize,
    /// The workgroups that a dispatch may have along one axis.
    pub workgroups_per_axis: usize,
    /// The invocations that a workgroup may have: at least 64.
    pub workgroup_invocations: usize,
    /// The bytes of workgroup memory.
    pub workgroup_bytes: usize,
    /// The trips that one invocation may make, over all its loops.
    pub loop_trips: usize,
    /// The least size of a subgroup, or 1 if shaders may not use subgroups.
    pub subgroup_size: usize,
    /// Whether a shader that uses subgroups must say `enable subgroups;`. Browsers want that; naga refuses it.
    pub declares_subgroups: bool,
    /// Whether shaders may use `i64`. If not, they compute the same from 32-bit halves.
    pub has_i64: bool,
    /// Whether an access outside a binding fires a trap of its own. This tests the generator.
    pub traps_out_of_bounds: bool,
}

/// A kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum AdapterClass {
    /// A GPU with its own memory.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A driver that runs shaders on the CPU.
    Software,
}

/// The sizes that suit an [`AdapterClass`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// The invocations that keep the whole device busy.
    pub saturation: usize,
    /// The neighbouring invocations whose loads merge into one transaction.
    pub coalesced: usize,
    /// The terms that an invocation may compute in straight-line code.
    pub unrolled_terms: usize,
}

impl Target {
    /// What WebGPU promises of every device.
    pub fn baseline(class: AdapterClass) -> Self {
        Self {
            class,
            storage_bindings: 8,
            binding_bytes: 128 << 20,
            workgroups_per_axis: 65_535,
            workgroup_invocations: 256,
            workgroup_bytes: 16 << 10,
            // Mesa 22's lavapipe silently leaves loops after 65,535 trips. Hardware only has a watchdog.
            loop_trips: if class == AdapterClass::Software { 30_000 } else { 1 << 18 },
            subgroup_size: 1,
            declares_subgroups: false,
            has_i64: false,
            traps_out_of_bounds: false,
        }
    }

    pub(crate) fn tuning(&self) -> Tuning {
        let (saturation, coalesced, unrolled_terms) = match self.class {
            AdapterClass::Discrete => (1 << 17, 32, 512),
            AdapterClass::Integrated => (1 << 14, 32, 256),
            AdapterClass::Software => (1 << 9, 1, 160),
        };
        Tuning { saturation, coalesced, unrolled_terms }
    }

    /// The size of a workgroup, for the methods that have no reason to choose another.
    pub(crate) fn workgroup_size(&self) -> usize {
        1 << self.workgroup_invocations.min(256).ilog2()
    }
}
