//! Tensors that are made from single numbers, and single elements that are read or written.

use super::Lowerer;
use super::array::{Array, Contents};
use super::build::MAX_LISTED;
use super::num::{Num, Parts};
use crate::ir::{Action, Source};
use crate::mlir::{Blob, Element};
use crate::scalar::{Op, ScalarType};
use crate::{Result, bail, ensure};

impl<'g> Lowerer<'g> {
    /// The tensor of `blob`'s elements.
    pub fn constant(&mut self, element: Element, shape: &[Num<'g>], blob: &Blob) -> Result<Array<'g>> {
        let mut array = self.unwritten(element, shape)?;
        let (ty, parts) = (array.ty, array.planes.len());
        for (part, &plane) in array.planes.iter().enumerate() {
            let blob =
                if parts == 1 { blob.clone() } else { Blob::of(blob.scalars(ty).skip(part).step_by(parts)) };
            self.function.constants.push((plane, blob));
        }
        if parts == 1 && blob.len() <= MAX_LISTED * ty.size() {
            array.contents = listed(blob.scalars(ty).map(|value| self.graph.constant(value)).collect());
        }
        Ok(array)
    }

    /// The tensor of `elements`, which are host scalars.
    pub fn of_elements(
        &mut self,
        element: Element,
        shape: &[Num<'g>],
        elements: &[Parts<'g>],
    ) -> Result<Array<'g>> {
        if let Some(constants) =
            elements.iter().flatten().map(|part| part.as_const()).collect::<Option<Vec<_>>>()
        {
            return self.constant(element, shape, &Blob::of(constants));
        }
        let mut flat = self.empty(element, &[self.graph.index(elements.len() as i64)])?;
        for (place, value) in elements.iter().enumerate() {
            flat = self.insert(&flat, &[self.graph.index(place as i64)], value)?;
        }
        if element.parts() == 1 {
            flat.contents = listed(elements.iter().map(|parts| parts[0]).collect());
        }
        Ok(flat.reshaped(shape.into()))
    }

    /// A vector of host scalars.
    pub fn of_list(&mut self, element: Element, list: &[Num<'g>]) -> Result<Array<'g>> {
        let elements: Vec<Parts> = list.iter().map(|&item| item.into()).collect();
        self.of_elements(element, &[self.graph.index(list.len() as i64)], &elements)
    }

    /// Fails if the program gets here and `array` has no element `at`.
    pub fn assert_contains(&mut self, array: &Array<'g>, at: &[Num<'g>]) -> Result<()> {
        ensure!(
            at.len() == array.rank(),
            Invalid,
            "there are {} indices for rank {}",
            at.len(),
            array.rank()
        );
        for (axis, (&index, &extent)) in at.iter().zip(&array.shape).enumerate() {
            let (graph, loops) = (self.graph, &self.nest.loops);
            let message =
                || format!("index {index} is out of bounds on axis {axis}, whose extent is {extent}");
            let is_unconditional = self.predicate.is_none_or(|predicate| predicate.is_surely(true));
            match index
                .poly()
                .filter(|_| is_unconditional)
                .and_then(|poly| poly.range(|l| loops[l].extent.clone()))
            {
                // The host can check the two ends, which spares every point a test.
                Some([least, greatest]) if least.is(0) && &greatest + &1.into() == extent.host_poly() => {}
                Some(ends) => {
                    let has_points = graph.all(loops.iter().map(|l| graph.of_poly(&l.extent).gt(0)));
                    let predicate = self.predicate.take();
                    for end in ends.iter().map(|end| graph.of_poly(end)) {
                        let message = || {
                            format!("index {end} is out of bounds on axis {axis}, whose extent is {extent}")
                        };
                        self.assert(!has_points | end.below(extent), message);
                    }
                    self.predicate = predicate;
                }
                None => self.assert(index.below(extent), message),
            }
        }
        Ok(())
    }

    /// `i` for `n == 1 ? 0 : i` where `i` runs up to `n`, as exporters write an axis that may broadcast.
    fn unstretched(&self, index: Num<'g>) -> Option<Num<'g>> {
        let (Op::Select, args) = index.as_apply()? else { return None };
        let extent = self.graph.of_poly(&self.nest.loops.get(args[2].poly()?.as_loop()?)?.extent);
        (args[1].known() == Some(0) && args[0].id == extent.eq(1).id).then_some(args[2])
    }

    /// Element `at`, checked to exist: a load in a nest's body, and a read on the host.
    pub fn extract(&mut self, array: &Array<'g>, at: &[Num<'g>]) -> Result<Parts<'g>> {
        let at = &at.iter().map(|&index| self.unstretched(index).unwrap_or(index)).collect::<Vec<_>>();
        self.assert_contains(array, at)?;
        Ok(match self.predicate {
            Some(_) => array.known_element(at).unwrap_or_else(|| array.load_checked(at)),
            None => self.read(array, at),
        })
    }

    /// Element `at`, which exists, on the host.
    pub fn read(&mut self, array: &Array<'g>, at: &[Num<'g>]) -> Parts<'g> {
        if let Some(element) = array.known_element(at) {
            return element;
        }
        let is_alone = array.view.is_none() && array.len().known() == Some(1);
        let read = |plane| {
            let variable = match is_alone {
                true => {
                    self.graph.resident_variable(array.ty, Source::Load(array.access(plane, at, false).0))
                }
                false => self.graph.variable(array.ty),
            };
            self.push(Action::Extract {
                variable: variable.id,
                tensor: array.planes[plane],
                address: array.address(at).id,
            });
            variable
        };
        (0..array.planes.len()).map(read).collect()
    }

    /// Every element of a short tensor of integers, on the host, as an `index`.
    pub fn read_list(&mut self, array: &Array<'g>) -> Result<Vec<Num<'g>>> {
        ensure!(
            array.element.is_integer(),
            Invalid,
            "expected a list of integers, found one of {}",
            array.element
        );
        let Some(len) = array.len().known().filter(|&len| len <= MAX_LISTED as i64) else {
            bail!(Unsupported, "a list of extents must have a known length of at most {MAX_LISTED}");
        };
        let flat = if array.rank() == 1 { array.clone() } else { array.reshaped(vec![array.len()]) };
        Ok((0..len)
            .map(|place| self.read(&flat, &[self.graph.index(place)])[0].to(ScalarType::I64).simplest())
            .collect())
    }

    /// `array` with `value` at `at`, which exists, written by the host.
    pub fn insert(&mut self, array: &Array<'g>, at: &[Num<'g>], value: &[Num<'g>]) -> Result<Array<'g>> {
        ensure!(
            self.predicate.is_none(),
            Unsupported,
            "writing to memory in the body of another op is not supported"
        );
        let (result, address) = (self.successor(array)?, array.address(at).id);
        for (plane, part) in value.iter().enumerate() {
            self.push(Action::Insert {
                result: result.planes[plane],
                destination: array.planes[plane],
                address,
                value: part.id,
            });
        }
        Ok(result)
    }
}

fn listed<'g>(elements: Vec<Num<'g>>) -> Contents<'g> {
    match elements.first() {
        Some(&first) if elements.iter().all(|element| element.id == first.id) => {
            Contents::Splat(first.into())
        }
        _ => Contents::Listed(elements.into()),
    }
}
