//! The predefined operations, and those of the program.

use std::fmt;
use std::sync::Arc;

use crate::{Datatype, Equivalence, Items};

/// An associative operation on two items: a predefined one, or a function of the program's.
///
/// Clones are the same operation, and compare equal.
#[derive(Clone)]
pub struct Op(pub(super) Kind);

#[derive(Clone)]
pub(super) enum Kind {
    Builtin(Builtin),
    User(Arc<User>),
}

/// A program's function. Given `input`, `inout`, a count and a datatype, it stores
/// `input[i] ∘ inout[i]` in `inout[i]`.
pub(super) type Function = dyn Fn(*const u8, *mut u8, usize, &Datatype) + Send + Sync;

/// An operation of the program's.
pub struct User {
    pub(super) commutative: bool,
    /// The one datatype that a typed function can be given.
    pub(super) only: Option<&'static Datatype>,
    pub(super) function: Box<Function>,
}

macro_rules! builtins {
    ($($(#[$doc:meta])* $constant:ident = $variant:ident;)*) => {
        /// A predefined operation, in the form in which it travels to a window's target.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        // A whole word, so that copies of an `Op` are not made of odd, overlapping pieces.
        #[repr(usize)]
        pub enum Builtin {
            $($(#[$doc])* $variant,)*
        }

        impl Builtin {
            /// `ALL[op as usize]` is `op`.
            pub(super) const ALL: &[Self] = &[$(Self::$variant),*];

            pub(super) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!("MPI_", stringify!($constant)),)*
                }
            }
        }

        impl Op {
            $($(#[$doc])* pub const $constant: Self = Self(Kind::Builtin(Builtin::$variant));)*
        }
    };
}

builtins! {
    /// The sum. Integers wrap around.
    SUM = Sum;
    /// The product. Integers wrap around.
    PROD = Product;
    /// The least value.
    MIN = Min;
    /// The greatest value.
    MAX = Max;
    /// 1 if no value is 0, else 0.
    LAND = LogicalAnd;
    /// 1 if any value is not 0, else 0.
    LOR = LogicalOr;
    /// 1 if an odd number of values are not 0, else 0.
    LXOR = LogicalXor;
    /// Bitwise and.
    BAND = BitAnd;
    /// Bitwise or.
    BOR = BitOr;
    /// Bitwise exclusive or.
    BXOR = BitXor;
    /// Of pairs of a value and an index: the least value, with the least index that has it.
    MINLOC = MinLocation;
    /// Of pairs of a value and an index: the greatest value, with the least index that has it.
    MAXLOC = MaxLocation;
    /// For windows only: the origin's value replaces the target's.
    REPLACE = Replace;
    /// For windows only: the target keeps its value.
    NO_OP = Keep;
}

impl Op {
    /// An operation on values of `T`. `combine` must be associative. Its left operand comes from
    /// lower ranks than its right one, unless the operation is declared `commutative`.
    ///
    /// ```
    /// # use mica_datatype as mica;
    /// let last_nonzero = mica::Op::new(false, |a: i32, b: i32| if b == 0 { a } else { b });
    /// let mut values = [0, 5];
    /// last_nonzero.apply(&[1, 2], &mut values)?;
    /// assert_eq!(values, [1, 5]);
    /// # Ok::<(), mica::Error>(())
    /// ```
    pub fn new<T: Equivalence>(
        commutative: bool,
        combine: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Self {
        let mut fields = Vec::new();
        T::datatype().for_each_run(1, |offset, length| fields.push((offset as usize, length)));
        let function = move |input: *const u8, inout: *mut u8, count: usize, items: &Datatype| {
            // A `View` may have other data, or none, where `T` has padding.
            let is_whole = items.is_contiguous();
            // SAFETY: `only` lets nothing but `count` items of `T`'s datatype get here, whose fields
            // are valid on both sides, and any bytes are a valid `T`.
            let copy = |from: *const T, to: *mut T| unsafe {
                if is_whole {
                    return to.write_unaligned(from.read_unaligned());
                }
                for &(offset, length) in &fields {
                    to.byte_add(offset)
                        .cast::<u8>()
                        .copy_from(from.byte_add(offset).cast(), length);
                }
            };
            for i in 0..count {
                let (mut left, mut right) = (T::zeroed(), T::zeroed());
                copy(input.cast::<T>().wrapping_add(i), &mut left);
                copy(inout.cast::<T>().wrapping_add(i), &mut right);
                copy(&combine(left, right), inout.cast::<T>().wrapping_add(i));
            }
        };
        Self(Kind::User(Arc::new(User {
            commutative,
            only: Some(T::datatype()),
            function: Box::new(function),
        })))
    }

    /// An untyped operation (`MPI_Op_create`). Called with `input`, `inout`, a count and the
    /// reduction's datatype, `function` stores `input[i] ∘ inout[i]` in `inout[i]`.
    pub fn user(
        commutative: bool,
        function: impl Fn(*const u8, *mut u8, usize, &Datatype) + Send + Sync + 'static,
    ) -> Self {
        Self(Kind::User(Arc::new(User {
            commutative,
            only: None,
            function: Box::new(function),
        })))
    }

    /// Whether the order of the operands makes no difference.
    #[inline]
    pub fn is_commutative(&self) -> bool {
        match &self.0 {
            Kind::Builtin(builtin) => !matches!(builtin, Builtin::Replace | Builtin::Keep),
            Kind::User(user) => user.commutative,
        }
    }

    /// Which predefined operation this is, unless it is the program's.
    #[doc(hidden)]
    #[inline]
    pub fn builtin(&self) -> Option<Builtin> {
        match self.0 {
            Kind::Builtin(builtin) => Some(builtin),
            Kind::User(_) => None,
        }
    }
}

impl PartialEq for Op {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Kind::Builtin(a), Kind::Builtin(b)) => a == b,
            (Kind::User(a), Kind::User(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl Eq for Op {}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.builtin().map_or("a user's operation", Builtin::name))
    }
}
