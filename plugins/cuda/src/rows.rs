//! The kernel that packs and unpacks: each block copies one entry of a table of [`Rows`].

use mica_framework::accelerator::Rows;

/// The most bytes in one entry, so that a large copy spreads over the whole GPU.
const ENTRY_BYTES: usize = 32 << 10;

/// A thread moves the widest word, of up to 16 bytes, to which the whole entry is aligned.
pub const KERNEL: &str = "
.visible .entry mica(.param .u64 table) {
    .reg .b64 entry, to, from, len, count, to_stride, from_stride, width, source, target, x, y;
    .reg .b32 i, per_row, total, row, column, threads;
    .reg .pred p;
    ld.param.u64 entry, [table];
    mov.u32 i, %ctaid.x;
    mad.wide.u32 entry, i, 48, entry;
    ld.v2.u64 {to, from}, [entry];
    ld.v2.u64 {len, count}, [entry+16];
    ld.v2.u64 {to_stride, from_stride}, [entry+32];
    or.b64 x, to, from;
    or.b64 x, x, len;
    or.b64 x, x, to_stride;
    or.b64 x, x, from_stride;
    or.b64 x, x, 16;
    neg.s64 y, x;
    and.b64 width, x, y;
    div.u64 x, len, width;
    cvt.u32.u64 per_row, x;
    mul.lo.u64 x, x, count;
    cvt.u32.u64 total, x;
    mov.u32 i, %tid.x;
    mov.u32 threads, %ntid.x;
next:
    setp.ge.u32 p, i, total;
    @p ret;
    div.u32 row, i, per_row;
    mul.lo.u32 column, row, per_row;
    sub.u32 column, i, column;
    cvt.u64.u32 x, row;
    mad.lo.s64 source, x, from_stride, from;
    mad.lo.s64 target, x, to_stride, to;
    cvt.u64.u32 x, column;
    mad.lo.s64 source, x, width, source;
    mad.lo.s64 target, x, width, target;
    setp.eq.u64 p, width, 16;
    @p ld.v2.u64 {x, y}, [source];
    @p st.v2.u64 [target], {x, y};
    setp.eq.u64 p, width, 8;
    @p ld.u64 x, [source];
    @p st.u64 [target], x;
    setp.eq.u64 p, width, 4;
    @p ld.u32 x, [source];
    @p st.u32 [target], x;
    setp.eq.u64 p, width, 2;
    @p ld.u16 x, [source];
    @p st.u16 [target], x;
    setp.eq.u64 p, width, 1;
    @p ld.u8 x, [source];
    @p st.u8 [target], x;
    add.u32 i, i, threads;
    bra next;
}
";

const _: () = assert!(size_of::<Rows>() == 48);

/// Cuts a copy into entries for the kernel, of which none is empty.
pub fn split(all: Rows) -> impl Iterator<Item = Rows> {
    let rows = (ENTRY_BYTES / all.len.max(1)).max(1);
    (0..all.count).step_by(rows).flat_map(move |row| {
        (0..all.len).step_by(ENTRY_BYTES).map(move |column| {
            let at = |first: usize, stride: isize| {
                first.wrapping_add_signed(stride * row as isize) + column
            };
            Rows {
                to: at(all.to, all.to_stride),
                from: at(all.from, all.from_stride),
                len: ENTRY_BYTES.min(all.len - column),
                count: rows.min(all.count - row),
                ..all
            }
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moves(it: Rows) -> impl Iterator<Item = (usize, usize)> {
        (0..it.count as isize).flat_map(move |row| {
            let (to, from) = (
                it.to as isize + row * it.to_stride,
                it.from as isize + row * it.from_stride,
            );
            (0..it.len).map(move |byte| (to as usize + byte, from as usize + byte))
        })
    }

    #[test]
    fn the_entries_move_each_byte_once() {
        for (len, count) in [
            (0, 5),
            (5, 0),
            (1, 70_000),
            (24, 3_000),
            (32_768, 2),
            (70_001, 3),
        ] {
            let (to_stride, from_stride) = (len as isize, -(len as isize) - 7);
            let all = Rows {
                count,
                to_stride,
                from_stride,
                ..Rows::one(3, 1 << 30, len)
            };
            assert!(split(all).all(|it| (1..=ENTRY_BYTES).contains(&(it.len * it.count))));
            assert!(split(all).flat_map(moves).eq(moves(all)), "{len} × {count}");
        }
    }
}
