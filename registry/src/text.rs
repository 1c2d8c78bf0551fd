//! Text files as people save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Reads at most `limit_mib` MiB of UTF-8, or of UTF-16 with a byte-order mark. Every line then
/// ends in `\n`, and bytes that are no text have become U+FFFD.
pub fn read_text(path: &Path, limit_mib: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take((limit_mib << 20) + 1);
    file.read_to_end(&mut bytes)?;
    if file.limit() == 0 {
        let cause = format!("it is larger than {limit_mib} MiB");
        return Err(io::Error::other(cause));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // Otherwise a comment would swallow every line that a lone carriage return ends.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // Files that were joined have a mark each.
    Ok(text.replace('\u{feff}', ""))
}
