//! Numbers and truth values as Open MPI users write them.

const UNITS: [(char, &str, u32); 4] = [
    ('t', "TiB", 40),
    ('g', "GiB", 30),
    ('m', "MiB", 20),
    ('k', "KiB", 10),
];

/// Reads decimal, `0x` hex or leading-`0` octal, with an optional unit. `k`, `kb` and `KiB` are
/// all 1024, as in Open MPI. A fraction needs a unit and must come to a whole number.
pub fn parse_integer(text: &str) -> Option<i64> {
    let text = text.trim().to_ascii_lowercase();
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(&text)),
    };
    let (digits, unit) = split_unit(unsigned);
    let magnitude = match digits.split_once('.') {
        Some((whole, fraction)) if unit > 1 => {
            let divisor = 10_i128.checked_pow(fraction.len().try_into().ok()?)?;
            let scaled = parse_digits(&format!("{whole}{fraction}"), 10)?.checked_mul(unit)?;
            (scaled % divisor == 0).then_some(scaled / divisor)?
        }
        _ => match digits.strip_prefix("0x") {
            Some(hex) => parse_digits(hex, 16),
            None if digits.starts_with('0') => parse_digits(digits, 8),
            None => parse_digits(digits, 10),
        }?
        .checked_mul(unit)?,
    };
    (sign * magnitude).try_into().ok()
}

fn split_unit(text: &str) -> (&str, i128) {
    let bare = text.strip_suffix("ib").or(text.strip_suffix('b'));
    for (letter, _, shift) in UNITS {
        if let Some(digits) = bare.unwrap_or(text).strip_suffix(letter) {
            return (digits.trim_end(), 1 << shift);
        }
    }
    match text.strip_suffix('b') {
        // In hex, a final `b` is a digit.
        Some(digits) if !text.starts_with("0x") => (digits.trim_end(), 1),
        _ => (text, 1),
    }
}

fn parse_digits(digits: &str, radix: u32) -> Option<i128> {
    // `from_str_radix` would take a second sign.
    let unsigned = !digits.starts_with(['+', '-']);
    i128::from_str_radix(digits, radix)
        .ok()
        .filter(|_| unsigned)
}

/// Writes a size exactly, in the largest unit that divides it.
pub fn format_size(bytes: i64) -> String {
    UNITS
        .iter()
        .find(|(_, _, shift)| bytes != 0 && bytes % (1 << shift) == 0)
        .map_or(bytes.to_string(), |(_, unit, shift)| {
            format!("{}{unit}", bytes >> shift)
        })
}

/// Reads one of Open MPI's words for true and false, `on` or `off`, or a number.
pub(crate) fn parse_bool(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "enabled" | "on" => Some(true),
        "false" | "f" | "no" | "n" | "disabled" | "off" => Some(false),
        other => parse_integer(other).map(|number| number != 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_take_bases_and_units() {
        for (text, value) in [
            ("0", 0),
            ("-1", -1),
            ("+12", 12),
            ("0x1b", 27),
            ("010", 8),
            ("512B", 512),
            ("8k", 8192),
            ("8kb", 8192),
            (" 8 KiB ", 8192),
            ("0x10M", 16 << 20),
            ("5G", 5 << 30),
            ("1.5k", 1536),
            ("0.25m", 256 << 10),
            ("9223372036854775807", i64::MAX),
        ] {
            assert_eq!(parse_integer(text), Some(value), "{text}");
        }
    }

    #[test]
    fn no_text_is_dropped_silently() {
        let bad = "|abc|k|12abc|1.5|1.000|1.1k|1,000|09|--1|-+1|0x|0x-1|1e3|1 2|8kk|.k|9999999t";
        for text in bad.split('|') {
            assert_eq!(parse_integer(text), None, "{text}");
        }
    }

    #[test]
    fn sizes_read_back_exactly() {
        assert_eq!(format_size(65536), "64KiB");
        for bytes in [0, -1, 1023, 1024, 1025, 3 << 20, 1 << 40, i64::MAX] {
            assert_eq!(parse_integer(&format_size(bytes)), Some(bytes));
        }
    }

    #[test]
    fn truth_ignores_case() {
        assert_eq!(["YES", "On", "2"].map(parse_bool), [Some(true); 3]);
        assert_eq!(["False", "off", "0"].map(parse_bool), [Some(false); 3]);
        assert_eq!(["", "maybe"].map(parse_bool), [None; 2]);
    }
}
