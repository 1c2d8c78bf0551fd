//! The datatypes that MPI predefines.

/// How one number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the integers and floats are named as in Rust")]
pub enum Scalar {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    U128,
    F16,
    F32,
    F64,
    F128,
    /// C's `long double`: the x87 format in 16 bytes on x86-64, IEEE binary128 on aarch64.
    LongDouble,
    /// One byte that is 0 or 1.
    Bool,
}

impl Scalar {
    /// C's plain `char`, whose sign depends on the platform.
    const CHAR: Self = if std::ffi::c_char::MIN == 0 {
        Self::U8
    } else {
        Self::I8
    };

    /// The size in bytes, which is also the alignment.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::I128 | Self::U128 | Self::F128 | Self::LongDouble => 16,
        }
    }
}

/// The groups that decide which reductions apply to a type (MPI 5.0, section 6.9.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Category {
    /// An integer of C.
    CInteger,
    /// An integer of Fortran.
    FortranInteger,
    /// A floating-point number.
    Float,
    /// A truth value.
    Logical,
    /// A real and an imaginary part.
    Complex,
    /// Eight bits with no meaning.
    Byte,
    /// An address, a file offset or a count.
    MultiLanguage,
    /// A value and its index, for `MINLOC` and `MAXLOC`.
    Pair,
    /// Text or packed data, to which no reduction applies.
    Other,
}

macro_rules! predefined {
    ($($variant:ident: $name:literal, $category:ident, $scalar:ident;)*) => {
        /// A datatype that MPI predefines (MPI 5.0, section 3.2.2).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        // A whole word, so that copies of a `Datatype` are not made of odd, overlapping pieces.
        #[repr(usize)]
        pub enum Predefined {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Predefined {
            /// Every predefined type; `ALL[p as usize]` is `p`.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in MPI's C interface.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The group that decides which reductions apply.
            #[inline]
            pub const fn category(self) -> Category {
                match self { $(Self::$variant => Category::$category,)* }
            }

            /// How the value is stored: both parts of a complex number, the first member of a pair.
            #[inline]
            pub const fn scalar(self) -> Scalar {
                match self { $(Self::$variant => Scalar::$scalar,)* }
            }
        }
    };
}

predefined! {
    Char: "MPI_CHAR", CInteger, CHAR;
    SignedChar: "MPI_SIGNED_CHAR", CInteger, I8;
    UnsignedChar: "MPI_UNSIGNED_CHAR", CInteger, U8;
    Short: "MPI_SHORT", CInteger, I16;
    UnsignedShort: "MPI_UNSIGNED_SHORT", CInteger, U16;
    Int: "MPI_INT", CInteger, I32;
    Unsigned: "MPI_UNSIGNED", CInteger, U32;
    Long: "MPI_LONG", CInteger, I64;
    UnsignedLong: "MPI_UNSIGNED_LONG", CInteger, U64;
    LongLong: "MPI_LONG_LONG_INT", CInteger, I64;
    UnsignedLongLong: "MPI_UNSIGNED_LONG_LONG", CInteger, U64;
    Int8: "MPI_INT8_T", CInteger, I8;
    Int16: "MPI_INT16_T", CInteger, I16;
    Int32: "MPI_INT32_T", CInteger, I32;
    Int64: "MPI_INT64_T", CInteger, I64;
    Uint8: "MPI_UINT8_T", CInteger, U8;
    Uint16: "MPI_UINT16_T", CInteger, U16;
    Uint32: "MPI_UINT32_T", CInteger, U32;
    Uint64: "MPI_UINT64_T", CInteger, U64;
    CFloat16: "MPIX_C_FLOAT16", Float, F16;
    Float: "MPI_FLOAT", Float, F32;
    Double: "MPI_DOUBLE", Float, F64;
    LongDouble: "MPI_LONG_DOUBLE", Float, LongDouble;
    CBool: "MPI_C_BOOL", Logical, Bool;
    CxxBool: "MPI_CXX_BOOL", Logical, Bool;
    CFloatComplex: "MPI_C_COMPLEX", Complex, F32;
    CDoubleComplex: "MPI_C_DOUBLE_COMPLEX", Complex, F64;
    CLongDoubleComplex: "MPI_C_LONG_DOUBLE_COMPLEX", Complex, LongDouble;
    CxxFloatComplex: "MPI_CXX_FLOAT_COMPLEX", Complex, F32;
    CxxDoubleComplex: "MPI_CXX_DOUBLE_COMPLEX", Complex, F64;
    CxxLongDoubleComplex: "MPI_CXX_LONG_DOUBLE_COMPLEX", Complex, LongDouble;
    Wchar: "MPI_WCHAR", Other, U32;
    Byte: "MPI_BYTE", Byte, U8;
    Packed: "MPI_PACKED", Other, U8;
    Aint: "MPI_AINT", MultiLanguage, I64;
    Count: "MPI_COUNT", MultiLanguage, I64;
    Offset: "MPI_OFFSET", MultiLanguage, I64;
    FloatInt: "MPI_FLOAT_INT", Pair, F32;
    DoubleInt: "MPI_DOUBLE_INT", Pair, F64;
    LongInt: "MPI_LONG_INT", Pair, I64;
    TwoInt: "MPI_2INT", Pair, I32;
    ShortInt: "MPI_SHORT_INT", Pair, I16;
    LongDoubleInt: "MPI_LONG_DOUBLE_INT", Pair, LongDouble;
    TwoReal: "MPI_2REAL", Pair, F32;
    TwoDoublePrecision: "MPI_2DOUBLE_PRECISION", Pair, F64;
    TwoInteger: "MPI_2INTEGER", Pair, I32;
    Character: "MPI_CHARACTER", Other, U8;
    Logical: "MPI_LOGICAL", Logical, I32;
    Integer: "MPI_INTEGER", FortranInteger, I32;
    Real: "MPI_REAL", Float, F32;
    DoublePrecision: "MPI_DOUBLE_PRECISION", Float, F64;
    Complex: "MPI_COMPLEX", Complex, F32;
    DoubleComplex: "MPI_DOUBLE_COMPLEX", Complex, F64;
    Logical1: "MPI_LOGICAL1", Logical, I8;
    Logical2: "MPI_LOGICAL2", Logical, I16;
    Logical4: "MPI_LOGICAL4", Logical, I32;
    Logical8: "MPI_LOGICAL8", Logical, I64;
    Logical16: "MPI_LOGICAL16", Logical, I128;
    Integer1: "MPI_INTEGER1", FortranInteger, I8;
    Integer2: "MPI_INTEGER2", FortranInteger, I16;
    Integer4: "MPI_INTEGER4", FortranInteger, I32;
    Integer8: "MPI_INTEGER8", FortranInteger, I64;
    Integer16: "MPI_INTEGER16", FortranInteger, I128;
    Real2: "MPI_REAL2", Float, F16;
    Real4: "MPI_REAL4", Float, F32;
    Real8: "MPI_REAL8", Float, F64;
    Real16: "MPI_REAL16", Float, F128;
    Complex4: "MPI_COMPLEX4", Complex, F16;
    Complex8: "MPI_COMPLEX8", Complex, F32;
    Complex16: "MPI_COMPLEX16", Complex, F64;
    Complex32: "MPI_COMPLEX32", Complex, F128;
}

impl Predefined {
    /// How the second member of a pair is stored.
    pub const fn index_scalar(self) -> Option<Scalar> {
        match (self, self.category()) {
            (Self::TwoReal | Self::TwoDoublePrecision, _) => Some(self.scalar()),
            (_, Category::Pair) => Some(Scalar::I32),
            _ => None,
        }
    }

    /// The types of a pair's value and index.
    pub const fn pair_members(self) -> Option<(Self, Self)> {
        Some(match self {
            Self::FloatInt => (Self::Float, Self::Int),
            Self::DoubleInt => (Self::Double, Self::Int),
            Self::LongInt => (Self::Long, Self::Int),
            Self::TwoInt => (Self::Int, Self::Int),
            Self::ShortInt => (Self::Short, Self::Int),
            Self::LongDoubleInt => (Self::LongDouble, Self::Int),
            Self::TwoReal => (Self::Real, Self::Real),
            Self::TwoDoublePrecision => (Self::DoublePrecision, Self::DoublePrecision),
            Self::TwoInteger => (Self::Integer, Self::Integer),
            _ => return None,
        })
    }

    /// The pair of these two members, if there is one (`MPI_Type_get_value_index`).
    pub fn pair_of(value: Self, index: Self) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|pair| pair.pair_members() == Some((value, index)))
    }

    /// The Fortran type of a category that has this size in bytes (`MPI_Type_match_size`).
    pub fn with_size(category: Category, size: usize) -> Option<Self> {
        let sized = &Self::ALL[Self::Logical1 as usize..];
        sized
            .iter()
            .copied()
            .find(|p| p.category() == category && p.size_and_extent().0 == size)
    }

    /// Where a pair's index lies, as a C compiler lays out the struct.
    pub const fn index_offset(self) -> Option<usize> {
        match self.index_scalar() {
            Some(index) => Some(self.scalar().size().next_multiple_of(index.size())),
            None => None,
        }
    }

    /// The bytes of data in one item, and the extent.
    pub(super) const fn size_and_extent(self) -> (usize, usize) {
        let value = self.scalar().size();
        match (self.index_scalar(), self.index_offset(), self.category()) {
            (Some(index), Some(offset), _) => (
                value + index.size(),
                (offset + index.size()).next_multiple_of(value),
            ),
            (_, _, Category::Complex) => (2 * value, 2 * value),
            _ => (value, value),
        }
    }
}
