//! How a file stores numbers (MPI 5.0, section 14.5).

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, Mutex};

use mica_api::raw::Buffer;
use mica_api::{Datatype, Predefined, Result};
use mica_datatype::datatype::Constructor;
use mica_datatype::{error, lock};

/// The most bytes in a name: one fewer than `MPI_MAX_DATAREP_STRING`.
const LONGEST_NAME: usize = 127;
/// The most elements that are converted at a time.
const BATCH: usize = 4096;

/// A way to store values in a file. A pair, such as `MPI_DOUBLE_INT`, comes as its two members.
pub trait Representation: Send + Sync + 'static {
    /// The bytes that one value of type `basic` takes in the file.
    fn extent(&self, basic: Predefined) -> Result<usize>;

    /// Converts the values in `native`, for exactly which `stored` has room.
    fn encode(&self, basic: Predefined, native: &[u8], stored: &mut [u8]) -> Result<()>;

    /// The reverse of [`encode`](Self::encode).
    fn decode(&self, basic: Predefined, stored: &[u8], native: &mut [u8]) -> Result<()>;
}

/// A [`Representation`] that converts a whole buffer at once, as C's callbacks do.
pub trait RawRepresentation: Send + Sync + 'static {
    /// As [`Representation::extent`].
    fn stored_extent(&self, basic: Predefined) -> Result<usize>;

    /// Converts the buffer, which has this many basic `elements`, and fills `stored` with them.
    ///
    /// # Safety
    /// The buffer is valid to read.
    unsafe fn store(&self, buffer: Buffer<'_>, elements: usize, stored: &mut [u8]) -> Result<()>;

    /// Converts `stored`, and makes it the first `elements` basic elements of the buffer.
    ///
    /// # Safety
    /// The buffer is valid to write, and has that many.
    unsafe fn load(&self, buffer: Buffer<'_>, elements: usize, stored: &mut [u8]) -> Result<()>;
}

impl<R: Representation> RawRepresentation for R {
    fn stored_extent(&self, basic: Predefined) -> Result<usize> {
        self.extent(basic)
    }

    unsafe fn store(&self, buffer: Buffer<'_>, elements: usize, stored: &mut [u8]) -> Result<()> {
        for_each_batch(
            self,
            buffer,
            elements,
            stored,
            |basic, at, native, stored| {
                // SAFETY: the batch is part of the buffer, which `store` may read.
                unsafe { buffer.pack(at, native) };
                self.encode(basic, native, stored)
            },
        )
    }

    unsafe fn load(&self, buffer: Buffer<'_>, elements: usize, stored: &mut [u8]) -> Result<()> {
        for_each_batch(
            self,
            buffer,
            elements,
            stored,
            |basic, at, native, stored| {
                self.decode(basic, stored, native)?;
                // SAFETY: the batch is part of the buffer, which `load` may write.
                unsafe { buffer.unpack(at, native) };
                Ok(())
            },
        )
    }
}

/// Cuts the first `elements` of a buffer into batches of one basic type. `convert` gets the type,
/// the batch's offset in the packed bytes, room for those, and its part of `stored`.
fn for_each_batch(
    representation: &impl Representation,
    buffer: Buffer<'_>,
    mut elements: usize,
    mut stored: &mut [u8],
    mut convert: impl FnMut(Predefined, usize, &mut [u8], &mut [u8]) -> Result<()>,
) -> Result<()> {
    let (mut at, mut native) = (0, Vec::new());
    try_for_each_basic(buffer.datatype, buffer.count, |basic, count| {
        let (mut count, extent) = (count.min(elements), representation.extent(basic)?);
        elements -= count;
        while count > 0 {
            let batch = count.min(BATCH);
            let Some(part) = stored.split_off_mut(..batch.saturating_mul(extent)) else {
                return Err(error!(
                    Conversion,
                    "the extent of {} has changed",
                    basic.name()
                ));
            };
            native.resize(batch * basic.datatype().size(), 0);
            convert(basic, at, &mut native, part)?;
            at += native.len();
            count -= batch;
        }
        Ok(())
    })
}

fn try_for_each_basic(
    datatype: &Datatype,
    count: usize,
    mut visit: impl FnMut(Predefined, usize) -> Result<()>,
) -> Result<()> {
    let mut outcome = Ok(());
    datatype.for_each_basic(count, &mut |basic, count| {
        if outcome.is_ok() {
            outcome = visit(basic, count);
        }
    });
    outcome
}

struct External32;

impl Representation for External32 {
    fn extent(&self, basic: Predefined) -> Result<usize> {
        Ok(basic.datatype().external_size())
    }

    fn encode(&self, basic: Predefined, native: &[u8], stored: &mut [u8]) -> Result<()> {
        let datatype = basic.datatype();
        datatype.externalize(native.len() / datatype.size(), native, stored);
        Ok(())
    }

    fn decode(&self, basic: Predefined, stored: &[u8], native: &mut [u8]) -> Result<()> {
        let datatype = basic.datatype();
        datatype.internalize(native.len() / datatype.size(), stored, native);
        Ok(())
    }
}

/// The representations by name. `None` stands for a representation that needs no conversion.
static REGISTERED: LazyLock<Mutex<BTreeMap<String, Option<Arc<Converter>>>>> =
    LazyLock::new(|| {
        Mutex::new(BTreeMap::from([
            ("native".into(), None),
            ("internal".into(), None),
            ("external32".into(), Some(Converter::new(External32))),
        ]))
    });

/// Lets this process's [views](crate::View) use a representation under `name`.
pub fn register_representation(name: &str, representation: impl RawRepresentation) -> Result<()> {
    if !(1..=LONGEST_NAME).contains(&name.len()) {
        return Err(error!(Arg, "datarep needs 1 to {LONGEST_NAME} bytes"));
    }
    let mut registered = lock(&REGISTERED);
    if registered.contains_key(name) {
        return Err(error!(
            DupDatarep,
            "the representation {name:?} exists already"
        ));
    }
    registered.insert(name.into(), Some(Converter::new(representation)));
    Ok(())
}

/// A representation that differs from memory's.
pub(crate) struct Converter(Box<dyn RawRepresentation>);

impl Converter {
    fn new(representation: impl RawRepresentation) -> Arc<Self> {
        Arc::new(Self(Box::new(representation)))
    }

    pub fn named(name: &str) -> Result<Option<Arc<Self>>> {
        let registered = lock(&REGISTERED);
        // ROMIO takes the predefined names in capitals too.
        let found = registered
            .get(name)
            .or_else(|| registered.get(&name.to_lowercase()));
        found.cloned().ok_or_else(|| {
            let known = Vec::from_iter(registered.keys().map(String::as_str)).join(", ");
            error!(
                UnsupportedDatarep,
                "datarep is {name:?}, but there are only {known}"
            )
        })
    }

    /// The bytes that one item takes in the file, gaps left out.
    fn stored_size(&self, datatype: &Datatype) -> Result<usize> {
        let mut size = 0usize;
        try_for_each_basic(datatype, 1, |basic, count| {
            size = size.saturating_add(count.saturating_mul(self.0.stored_extent(basic)?));
            Ok(())
        })?;
        Ok(size)
    }

    /// A datatype that is built as `datatype` is, but of elements as large as the file's. So
    /// displacements that count items scale, and those that count bytes do not.
    pub fn in_file(&self, datatype: &Datatype) -> Result<Datatype> {
        let key = |it: &Datatype| (it.predefined(), it.constructor().map(std::ptr::from_ref));
        let mut rebuilt = HashMap::<_, Datatype>::new();
        let mut stack = vec![datatype.clone()];
        while let Some(next) = stack.pop() {
            if rebuilt.contains_key(&key(&next)) {
                continue;
            }
            let mut constructor = next.constructor().cloned();
            let parts = constructor.as_mut().and_then(parts_of);
            let (is_basic, mut missing) = (parts.is_none(), Vec::new());
            for part in parts.into_iter().flatten() {
                match rebuilt.get(&key(part)) {
                    Some(new) => *part = new.clone(),
                    None => missing.push(part.clone()),
                }
            }
            if !missing.is_empty() {
                stack.push(next);
                stack.append(&mut missing);
                continue;
            }
            let new = match constructor.filter(|_| !is_basic) {
                Some(constructor) => Datatype::new(constructor),
                None => Datatype::contiguous(self.stored_size(&next)?, Predefined::Byte.datatype()),
            };
            rebuilt.insert(key(&next), new?);
        }
        Ok(rebuilt[&key(datatype)].clone())
    }

    /// Room for the buffer as the file stores it.
    pub fn room_for(&self, buffer: Buffer<'_>) -> Result<Vec<u8>> {
        let size = self
            .stored_size(buffer.datatype)?
            .saturating_mul(buffer.count);
        let mut room = Vec::new();
        room.try_reserve_exact(size)
            .map_err(|_| error!(NoMem, "no memory to convert {size} bytes"))?;
        room.resize(size, 0);
        Ok(room)
    }

    /// # Safety
    /// The buffer is valid to read, and `stored` is its [room](Self::room_for).
    pub unsafe fn store(&self, buffer: Buffer<'_>, stored: &mut [u8]) -> Result<()> {
        match buffer.datatype.elements_in(buffer.size()) {
            // SAFETY: passed on from the caller.
            Some(elements @ 1..) => unsafe { self.0.store(buffer, elements, stored) },
            _ => Ok(()),
        }
    }

    /// Converts the whole elements in `stored`, and gives the packed bytes that they fill.
    ///
    /// # Safety
    /// The buffer is valid to write.
    pub unsafe fn load(&self, buffer: Buffer<'_>, stored: &mut [u8]) -> Result<usize> {
        let (datatype, item) = (buffer.datatype, self.stored_size(buffer.datatype)?);
        let Some(items) = stored.len().checked_div(item) else {
            return Ok(0);
        };
        let (mut bytes, mut rest) = (items * datatype.size(), Some(stored.len() % item));
        try_for_each_basic(datatype, 1, |basic, count| {
            if let Some(left @ 1..) = rest {
                let extent = self.0.stored_extent(basic)?;
                bytes += count.min(left / extent.max(1)) * basic.datatype().size();
                rest = left.checked_sub(count.saturating_mul(extent));
            }
            Ok(())
        })?;
        let bytes = bytes.min(buffer.size());
        if let Some(elements @ 1..) = datatype.elements_in(bytes) {
            // SAFETY: passed on from the caller; the elements are within the buffer's size.
            unsafe { self.0.load(buffer, elements, stored) }?;
        }
        Ok(bytes)
    }
}

/// The datatypes that a constructor was given, unless it only names a basic type.
fn parts_of(constructor: &mut Constructor) -> Option<Vec<&mut Datatype>> {
    use Constructor::*;
    match constructor {
        Duplicate { old }
        | Contiguous { old, .. }
        | Vector { old, .. }
        | Hvector { old, .. }
        | Indexed { old, .. }
        | Hindexed { old, .. }
        | IndexedBlock { old, .. }
        | HindexedBlock { old, .. }
        | Subarray { old, .. }
        | Darray { old, .. }
        | Resized { old, .. } => Some(vec![old]),
        Structure { fields } => Some(fields.iter_mut().map(|(_, _, old)| old).collect()),
        FortranInteger { .. } | FortranReal { .. } | FortranComplex { .. } => None,
    }
}
