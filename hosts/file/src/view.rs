//! Which bytes of a file a process sees (MPI 5.0, section 14.3).
//!
//! A *position* counts the visible bytes alone, and an *offset* all bytes of the file.

use std::ops::Range;
use std::sync::Arc;

use mica_api::{Datatype, Predefined, Result};
use mica_datatype::datatype::layout::Runs;
use mica_datatype::error;

use crate::representation::Converter;

/// The part of a file that a process reads and writes: the data of `filetype`, repeated without end.
#[derive(Clone, Debug)]
pub struct View {
    /// Where the first `filetype` lies.
    pub displacement: Displacement,
    /// The unit of offsets and file pointers.
    pub etype: Datatype,
    /// The pattern that repeats. Made of `etype`s, whose displacements are not negative and do not
    /// decrease.
    pub filetype: Datatype,
    /// `native`, `internal`, `external32` or a [registered](crate::register_representation) name.
    pub representation: String,
}

/// Where a [`View`] starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Displacement {
    /// This many bytes into the file.
    Bytes(u64),
    /// At the shared file pointer of a [sequential](crate::Mode::SEQUENTIAL) file.
    Current,
}

impl View {
    /// A view in the `native` representation, from `displacement` bytes into the file.
    pub fn new(displacement: u64, etype: &Datatype, filetype: &Datatype) -> Self {
        Self {
            displacement: Displacement::Bytes(displacement),
            etype: etype.clone(),
            filetype: filetype.clone(),
            representation: "native".into(),
        }
    }

    pub(crate) fn with_current(mut self, offset: u64) -> Self {
        if self.displacement == Displacement::Current {
            self.displacement = Displacement::Bytes(offset);
        }
        self
    }
}

/// Every byte of the file.
impl Default for View {
    fn default() -> Self {
        Self::new(0, Predefined::Byte.datatype(), Predefined::Byte.datatype())
    }
}

/// A view that has been checked, as a map from positions to offsets.
pub(crate) struct Mapping {
    pub view: View,
    /// `None` if the file holds what memory does.
    pub converter: Option<Arc<Converter>>,
    displacement: u64,
    /// The size of the etype in the file.
    unit: u64,
    /// The filetype as it lies in the file.
    tile: Datatype,
    shape: Shape,
}

/// What one pass over a datatype's runs of bytes finds.
#[derive(Default)]
struct Shape {
    runs: u64,
    has_overlap: bool,
    descends: bool,
}

impl Shape {
    fn of(datatype: &Datatype) -> Self {
        let (mut shape, mut last) = (Self::default(), isize::MIN..isize::MIN);
        walk(datatype, 0..datatype.size(), |runs| {
            let repeats = runs.count > 1;
            shape.runs += runs.count as u64 - u64::from(runs.offset == last.end);
            shape.descends |= runs.offset < last.start || repeats && runs.stride < 0;
            shape.has_overlap |=
                runs.offset < last.end || repeats && runs.stride < runs.length as isize;
            let start = runs.offset + (runs.count - 1) as isize * runs.stride;
            last = start..start + runs.length as isize;
        });
        shape
    }

    fn checked(name: &str, datatype: &Datatype, is_writable: bool) -> Result<Self> {
        let shape = Self::of(datatype);
        let problem = if datatype.size() == 0 {
            return Ok(shape);
        } else if datatype.true_lower_bound() < 0 || datatype.extent() < 0 {
            "has a negative displacement or extent"
        } else if shape.descends {
            "has displacements that decrease"
        } else if shape.has_overlap && is_writable {
            "has parts that overlap, which only a read-only file allows"
        } else {
            return Ok(shape);
        };
        // The class is ROMIO's, which programs expect.
        Err(error!(Io, "{name} {problem}"))
    }
}

/// [`Datatype::walk`], with no empty runs, and those that adjoin made one.
fn walk(datatype: &Datatype, packed: Range<usize>, mut visit: impl FnMut(Runs)) {
    datatype.walk(packed, &mut |runs| match runs.count {
        0 => {}
        count if count == 1 || runs.stride == runs.length as isize => visit(Runs {
            length: count * runs.length,
            stride: 0,
            count: 1,
            ..runs
        }),
        _ => visit(runs),
    });
}

/// Where some positions lie in the file.
#[derive(Clone, Default)]
pub(crate) struct Span {
    pub positions: Range<u64>,
    /// The offsets that contain them all; exactly, if they ascend.
    pub offsets: Range<u64>,
    /// Whether each lies after the one before.
    pub ascends: bool,
}

impl Span {
    pub fn bytes(&self) -> usize {
        (self.positions.end - self.positions.start) as usize
    }

    pub fn is_one_run(&self) -> bool {
        self.ascends && self.offsets.end - self.offsets.start == self.bytes() as u64
    }
}

impl Mapping {
    pub fn new(view: View, is_writable: bool) -> Result<Self> {
        let Displacement::Bytes(displacement) = view.displacement else {
            return Err(error!(
                Arg,
                "disp is MPI_DISPLACEMENT_CURRENT, but the file is not sequential"
            ));
        };
        signed(displacement)?;
        let converter = Converter::named(&view.representation)?;
        let etype = in_file(&converter, &view.etype)?;
        let tile = in_file(&converter, &view.filetype)?;
        if !tile.size().is_multiple_of(etype.size()) {
            let (whole, unit) = (tile.size(), etype.size());
            return Err(error!(
                Type,
                "filetype has {whole} bytes, so it is not made of etypes, which have {unit}"
            ));
        }
        Shape::checked("etype", &etype, is_writable)?;
        Ok(Self {
            shape: Shape::checked("filetype", &tile, is_writable)?,
            unit: etype.size().max(1) as u64,
            view,
            converter,
            displacement,
            tile,
        })
    }

    /// `datatype` as it would lie in the file.
    pub fn in_file(&self, datatype: &Datatype) -> Result<Datatype> {
        in_file(&self.converter, datatype)
    }

    /// The position after this many etypes.
    pub fn position_after(&self, etypes: u64) -> Result<u64> {
        Ok(signed(etypes.saturating_mul(self.unit))? as u64)
    }

    /// The etypes before `position`, of which the last may be a part.
    pub fn etypes_before(&self, position: u64) -> u64 {
        position.div_ceil(self.unit)
    }

    /// Refuses an access of this length wherever it starts.
    pub fn check_length(&self, bytes: usize) -> Result<()> {
        let unit = self.unit;
        if bytes > 0 && self.tile.size() == 0 {
            Err(error!(
                Type,
                "the view's filetype is empty, but the buffer is not"
            ))
        } else if !(bytes as u64).is_multiple_of(unit) {
            Err(error!(
                Type,
                "the buffer has {bytes} bytes, so it is not made of etypes, which have {unit}"
            ))
        } else {
            Ok(())
        }
    }

    /// The span of `bytes` bytes from `start`. The other methods take only positions within one.
    pub fn span(&self, start: u64, bytes: usize) -> Result<Span> {
        let positions = start..signed(start.saturating_add(bytes as u64))? as u64;
        if bytes == 0 || self.tile.size() == 0 {
            return Ok(Span {
                positions: start..start,
                offsets: self.displacement..self.displacement,
                ascends: true,
            });
        }
        let (size, extent) = (self.tile.size() as u64, self.tile.extent() as u64);
        let (first, last) = (start / size, (positions.end - 1) / size);
        let origin = self.displacement + self.tile.true_lower_bound() as u64;
        let start_of = |tile: u64| origin.saturating_add(tile.saturating_mul(extent));
        let reach = self.tile.true_extent() as u64;
        let hull = start_of(first)..start_of(last).saturating_add(reach);
        signed(hull.end)?;
        let ascends = !self.shape.has_overlap && (first == last || extent >= reach);
        let offsets = match ascends {
            true if self.shape.runs == 1 => {
                let tail = size - (positions.end - last * size);
                hull.start + (start - first * size)..hull.end - tail
            }
            true => self.offset_of(start)..self.offset_of(positions.end - 1) + 1,
            false => hull,
        };
        Ok(Span {
            positions,
            offsets,
            ascends,
        })
    }

    /// About how many runs of the file's bytes a span has.
    pub fn runs_in(&self, span: &Span) -> u64 {
        if span.is_one_run() {
            return 1;
        }
        let share = span.bytes() as u128 * u128::from(self.shape.runs) / self.tile.size() as u128;
        (share as u64).max(2)
    }

    /// Visits the runs of the file that hold these positions, in their order.
    pub fn walk(&self, positions: Range<u64>, mut visit: impl FnMut(Runs)) {
        let packed = positions.start as usize..positions.end as usize;
        walk(&self.tile, packed, |runs| {
            visit(Runs {
                offset: runs.offset + self.displacement as isize,
                ..runs
            })
        });
    }

    pub fn offset_of(&self, position: u64) -> u64 {
        let mut offset = self.displacement;
        self.walk(position..position + 1, |runs| offset = runs.offset as u64);
        offset
    }

    /// The first position of an ascending span that lies at or after `offset`, or else its end.
    pub fn position_of(&self, span: &Span, offset: u64) -> u64 {
        let Range { mut start, mut end } = span.positions;
        if offset <= span.offsets.start {
            return start;
        } else if offset >= span.offsets.end {
            return end;
        }
        while start < end {
            let middle = start.midpoint(end);
            match self.offset_of(middle) < offset {
                true => start = middle + 1,
                false => end = middle,
            }
        }
        start
    }

    /// The position of the end of a file of `size` bytes.
    pub fn end_of(&self, size: u64) -> Result<u64> {
        let tiles = size.saturating_sub(self.displacement);
        let tiles = tiles.checked_div(self.tile.extent() as u64).unwrap_or(0) + 1;
        let span = self.span(0, self.tile.size().saturating_mul(tiles as usize))?;
        Ok(self.position_of(&span, size))
    }
}

fn in_file(converter: &Option<Arc<Converter>>, datatype: &Datatype) -> Result<Datatype> {
    match converter {
        Some(converter) => converter.in_file(datatype),
        None => Ok(datatype.clone()),
    }
}

/// An offset or a size as the kernel takes it.
pub(crate) fn signed(bytes: u64) -> Result<i64> {
    i64::try_from(bytes).map_err(|_| error!(Arg, "the offset in the file overflows 63 bits"))
}
