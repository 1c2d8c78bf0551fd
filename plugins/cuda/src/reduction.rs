//! Writes the PTX of a reduction's kernel.
//!
//! Every number is held as its bits in a 64-bit register: the left element in `a0` and `a1`, and
//! the right one, which becomes the result, in `b0` and `b1`. The driver's compiler removes the
//! conversions that this takes.

use mica_framework::accelerator::{Class, Number, Op, Reduction};

/// All that a kernel depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    op: Op,
    value: Number,
    second: Number,
    /// The widest load that every number is aligned for. A wider one would end the context.
    word: u8,
}

impl Shape {
    pub fn of(it: &Reduction) -> Self {
        let sizes = usize::from(it.value.bytes | it.second.bytes);
        Self {
            op: it.op,
            value: it.value,
            second: it.second,
            word: 1 << (it.left | it.right | it.out | sizes | 8).trailing_zeros(),
        }
    }

    /// The kernel `mica(left, right, out, count)`, unless the GPU lacks the numbers or the operation.
    pub fn ptx(self) -> Option<String> {
        let numbers = [(self.value, 0), (self.second, self.value.bytes)];
        let (mut loads, mut stores) = (String::new(), String::new());
        for (index, (number, start)) in numbers.into_iter().enumerate() {
            match (number.class, number.bytes) {
                (Class::UNSIGNED | Class::SIGNED, 0 | 1 | 2 | 4 | 8)
                | (Class::FLOAT, 2 | 4 | 8) => {}
                _ => return None,
            }
            loads += &format!("mov.b64 a{index}, 0; mov.b64 b{index}, 0;\n");
            for byte in (0..number.bytes).step_by(self.word.into()) {
                let (bits, at, shift) = (self.word * 8, start + byte, byte * 8);
                for (register, pointer) in [("a", "l"), ("b", "r")] {
                    loads += &format!(
                        "ld.u{bits} t0, [{pointer}+{at}]; shl.b64 t0, t0, {shift}; \
                         or.b64 {register}{index}, {register}{index}, t0;\n"
                    );
                }
                stores += &format!("shr.u64 t0, b{index}, {shift}; st.u{bits} [o+{at}], t0;\n");
            }
        }
        let (combination, size) = (self.combination()?, self.value.bytes + self.second.bytes);
        Some(format!(
            ".visible .entry mica(.param .u64 left, .param .u64 right, .param .u64 out, .param .u64 count) {{
                .reg .b64 l, r, o, i, n, step, a0, a1, b0, b1, t0, t1, t2, u, v;
                .reg .b32 x, y;
                .reg .b16 h;
                .reg .pred p, q, s;
                ld.param.u64 n, [count];
                mov.u32 y, %ntid.x;
                mov.u32 x, %nctaid.x; mul.wide.u32 step, x, y;
                mov.u32 x, %tid.x; cvt.u64.u32 i, x;
                mov.u32 x, %ctaid.x; mad.wide.u32 i, x, y, i;
            next:
                setp.ge.u64 p, i, n;
                @p ret;
                ld.param.u64 l, [left]; mad.lo.u64 l, i, {size}, l;
                ld.param.u64 r, [right]; mad.lo.u64 r, i, {size}, r;
                ld.param.u64 o, [out]; mad.lo.u64 o, i, {size}, o;
                {loads}{combination}{stores}
                add.u64 i, i, step;
                bra next;
            }}"
        ))
    }

    fn combination(self) -> Option<String> {
        let Self {
            op, value, second, ..
        } = self;
        let compute = |name, to, a, b| arithmetic(value, name, to, a, b);
        let bitwise = |name| format!("{name}.b64 b0, a0, b0;\n");
        let logical = |name| {
            format!(
                "setp.ne.u64 p, a0, 0; setp.ne.u64 q, b0, 0; {name}.pred p, p, q; selp.b64 b0, 1, 0, p;\n"
            )
        };
        let better = if matches!(op, Op::MAX | Op::MAXLOC) {
            "gt"
        } else {
            "lt"
        };
        Some(match (op, second.bytes) {
            (Op::SUM, 0) => compute("add", "b0", "a0", "b0"),
            (Op::PROD, 0) => compute("mul", "b0", "a0", "b0"),
            (Op::SUM, _) => compute("add", "b0", "a0", "b0") + &compute("add", "b1", "a1", "b1"),
            (Op::PROD, _) => [
                compute("mul", "t0", "a0", "b0"),
                compute("mul", "t1", "a1", "b1"),
                compute("mul", "t2", "a0", "b1"),
                compute("mul", "b1", "a1", "b0"),
                compute("sub", "b0", "t0", "t1"),
                compute("add", "b1", "t2", "b1"),
            ]
            .concat(),
            (Op::MIN | Op::MAX, 0) => compare(value, better, "p", "a0", "b0") + "selp.b64 b0, a0, b0, p;\n",
            (Op::LAND, 0) => logical("and"),
            (Op::LOR, 0) => logical("or"),
            (Op::LXOR, 0) => logical("xor"),
            (Op::BAND, 0) => bitwise("and"),
            (Op::BOR, 0) => bitwise("or"),
            (Op::BXOR, 0) => bitwise("xor"),
            (Op::MINLOC | Op::MAXLOC, 1..) => [
                &compare(value, better, "p", "a0", "b0"),
                &compare(value, "eq", "q", "a0", "b0"),
                &compare(second, "lt", "s", "a1", "b1"),
                "and.pred q, q, s; or.pred p, p, q; selp.b64 b0, a0, b0, p; selp.b64 b1, a1, b1, p;\n",
            ]
            .concat(),
            _ => return None,
        })
    }
}

/// Puts two floats of under 64 bits in `x` and `y`, as `f32`. That holds the exact sum or product
/// of two `f16` closely enough that rounding twice changes nothing.
fn as_f32(number: Number, a: &str, b: &str) -> String {
    match number.bytes {
        2 => format!("cvt.u16.u64 h, {a}; cvt.f32.f16 x, h; cvt.u16.u64 h, {b}; cvt.f32.f16 y, h;"),
        _ => format!("cvt.u32.u64 x, {a}; cvt.u32.u64 y, {b};"),
    }
}

/// `to = a ∘ b`. Naming the rounding keeps the compiler from fusing a product with a sum.
fn arithmetic(number: Number, name: &str, to: &str, a: &str, b: &str) -> String {
    let in_f32 = || format!("{} {name}.rn.f32 x, x, y;", as_f32(number, a, b));
    match (number.class, number.bytes) {
        (Class::FLOAT, 8) => format!("{name}.rn.f64 {to}, {a}, {b};\n"),
        (Class::FLOAT, 4) => format!("{} cvt.u64.u32 {to}, x;\n", in_f32()),
        (Class::FLOAT, _) => format!("{} cvt.rn.f16.f32 h, x; cvt.u64.u16 {to}, h;\n", in_f32()),
        _ if name == "mul" => format!("mul.lo.u64 {to}, {a}, {b};\n"),
        _ => format!("{name}.u64 {to}, {a}, {b};\n"),
    }
}

/// Sets the predicate `to` if `a` stands in this `relation` to `b`.
fn compare(number: Number, relation: &str, to: &str, a: &str, b: &str) -> String {
    let spare = 64 - number.bytes * 8;
    match (number.class, number.bytes) {
        (Class::FLOAT, 8) => format!("setp.{relation}.f64 {to}, {a}, {b};\n"),
        (Class::FLOAT, _) => format!("{} setp.{relation}.f32 {to}, x, y;\n", as_f32(number, a, b)),
        (Class::SIGNED, _) => {
            format!(
                "shl.b64 u, {a}, {spare}; shl.b64 v, {b}, {spare}; setp.{relation}.s64 {to}, u, v;\n"
            )
        }
        _ => format!("setp.{relation}.u64 {to}, {a}, {b};\n"),
    }
}
