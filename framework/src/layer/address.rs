//! The address of a wrapped module: a mark, its layers' formats, a zero byte, and the btl's own.
//!
//! A module with no such layer publishes the btl's address alone.

const MARK: &[u8] = b"\xfflayers\xff";

/// `formats` holds no zero byte.
pub fn join_address(formats: &str, address: Vec<u8>) -> Vec<u8> {
    match formats.is_empty() {
        true => address,
        false => [MARK, formats.as_bytes(), &[0], &address].concat(),
    }
}

/// The reverse of [`join_address`].
pub fn split_address(published: &[u8]) -> (&str, &[u8]) {
    let marked = published.strip_prefix(MARK).and_then(|rest| {
        let end = rest.iter().position(|&byte| byte == 0)?;
        let formats = str::from_utf8(&rest[..end]).ok()?;
        (!formats.is_empty()).then_some((formats, &rest[end + 1..]))
    });
    marked.unwrap_or(("", published))
}
