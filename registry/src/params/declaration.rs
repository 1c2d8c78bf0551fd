//! What a parameter takes, and the check of a value against that.

use std::fmt;

use mica_framework::{Capacity, Value};
use serde::Deserialize;

use super::number::{format_size, parse_bool, parse_integer};

/// A parameter, as its component or host declares it.
#[derive(Debug, Clone, Deserialize)]
pub struct Declaration {
    /// The name without the `<framework>_<component>_` prefix.
    pub name: String,
    /// The type of its values.
    #[serde(rename = "type")]
    pub kind: Kind,
    /// The default, as a user would type it.
    pub default: String,
    /// What it does.
    pub help: String,
    /// The least value of a number.
    pub min: Option<i64>,
    /// The greatest value of a number.
    pub max: Option<i64>,
    /// The words that it takes, if it is limited to some.
    #[serde(default)]
    pub choices: Vec<String>,
    /// Who it is for: 1 to 3 users, 4 to 6 tuners, 7 to 9 developers.
    #[serde(default = "tuner_level")]
    pub level: u8,
}

fn tuner_level() -> u8 {
    4
}

/// The type of a parameter's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// True or false.
    Bool,
    /// A whole number.
    Integer,
    /// A number of bytes.
    Size,
    /// A number that rounds up to a power of two; zero means the default.
    Capacity,
    /// Any text, or one of the choices.
    Text,
    /// Items between commas.
    List,
    /// A number, or one of Open MPI's names for one.
    Verbosity,
}

const VERBOSITIES: [(&str, i64); 8] = [
    ("none", -1),
    ("error", 0),
    ("component", 10),
    ("warn", 20),
    ("info", 40),
    ("trace", 60),
    ("debug", 80),
    ("max", 100),
];

impl Declaration {
    pub(crate) fn new(name: &str, kind: Kind, default: &str, level: u8, help: &str) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            default: default.to_owned(),
            help: help.to_owned(),
            min: None,
            max: None,
            choices: Vec::new(),
            level,
        }
    }

    /// The effective value of `text`, if the parameter takes it.
    pub fn parse(&self, text: &str) -> Option<Value> {
        let number = match self.kind {
            Kind::Bool => return parse_bool(text).map(Value::Bool),
            Kind::Text => return self.choose(text).map(Value::Text),
            Kind::List => {
                let items = text.split(',').map(str::trim);
                let chosen = (items.filter(|item| !item.is_empty())).map(|item| self.choose(item));
                return chosen.collect::<Option<_>>().map(Value::List);
            }
            Kind::Integer => parse_integer(text)?,
            Kind::Size => parse_integer(text).filter(|&bytes| bytes >= 0)?,
            Kind::Capacity => self.capacity(text)?,
            Kind::Verbosity => (VERBOSITIES.iter())
                .find(|(name, _)| name.eq_ignore_ascii_case(text))
                .map(|&(_, number)| number)
                .or_else(|| parse_integer(text))?,
        };
        let range = self.min.unwrap_or(i64::MIN)..=self.max.unwrap_or(i64::MAX);
        range.contains(&number).then_some(Value::Integer(number))
    }

    /// The default's value, or why the declaration contradicts itself.
    pub(crate) fn default_value(&self) -> Result<Value, String> {
        self.parse(&self.default).ok_or_else(|| {
            let (name, default) = (&self.name, &self.default);
            format!(
                "the default of {name}, {default:?}, is not {}",
                self.allowed()
            )
        })
    }

    /// A value as a user would type it.
    pub fn show(&self, value: &Value) -> String {
        match value {
            Value::Bool(truth) => truth.to_string(),
            Value::Integer(number) => self.show_number(*number),
            Value::Text(text) => text.clone(),
            Value::List(items) => items.join(","),
        }
    }

    /// What the parameter takes, in words.
    pub fn allowed(&self) -> String {
        let choices = self.choices.join(", ");
        let range = self.range_in_words();
        match self.kind {
            Kind::Bool => "true or false".into(),
            Kind::Integer => format!("a whole number{range}"),
            Kind::Size if range.is_empty() => "a size in bytes, such as 4096 or 64k".into(),
            Kind::Size => format!("a size{range}"),
            Kind::Capacity => {
                format!("a number{range}, which rounds up to a power of two, or 0 for the default")
            }
            Kind::Text if choices.is_empty() => "any text".into(),
            Kind::Text => format!("one of {choices}"),
            Kind::List if choices.is_empty() => "a list with commas".into(),
            Kind::List => format!("a list with commas, of {choices}"),
            Kind::Verbosity => {
                let names = VERBOSITIES.map(|(name, _)| name).join(", ");
                format!("a number or one of {names}")
            }
        }
    }

    /// As in Open MPI, a choice goes by its name or its number.
    fn choose(&self, text: &str) -> Option<String> {
        if self.choices.is_empty() {
            return Some(text.to_owned());
        }
        let by_name = (self.choices.iter()).find(|choice| choice.eq_ignore_ascii_case(text));
        let by_number = || self.choices.get(text.parse::<usize>().ok()?);
        by_name.or_else(by_number).cloned()
    }

    fn capacity(&self, text: &str) -> Option<i64> {
        let count = |text| usize::try_from(parse_integer(text)?).ok();
        let rounded = Capacity::round(count(text)?, count(&self.default)?).ok()?;
        rounded.get().try_into().ok()
    }

    fn show_number(&self, number: i64) -> String {
        match self.kind {
            Kind::Size => format_size(number),
            _ => number.to_string(),
        }
    }

    fn range_in_words(&self) -> String {
        let show = |bound: Option<i64>| bound.map(|number| self.show_number(number));
        match (show(self.min), show(self.max.filter(|&max| max < i64::MAX))) {
            (Some(min), Some(max)) => format!(" from {min} to {max}"),
            (Some(min), None) => format!(" of at least {min}"),
            (None, Some(max)) => format!(" of at most {max}"),
            (None, None) => String::new(),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_ascii_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn effective(declaration: &Declaration, text: &str) -> Option<String> {
        Some(declaration.show(&declaration.parse(text)?))
    }

    #[test]
    fn a_range_binds_both_ends() {
        let size = Declaration {
            min: Some(1024),
            max: Some(1 << 20),
            ..Declaration::new("size", Kind::Size, "8k", 1, "")
        };
        assert_eq!(effective(&size, "1024").unwrap(), "1KiB");
        assert_eq!(effective(&size, "1m").unwrap(), "1MiB");
        assert_eq!(effective(&size, "1023"), None);
        assert_eq!(effective(&size, "1025k"), None);
        assert_eq!(size.allowed(), "a size from 1KiB to 1MiB");
    }

    #[test]
    fn a_capacity_rounds_up_and_zero_is_the_default() {
        let depth = Declaration::new("depth", Kind::Capacity, "100", 1, "");
        assert_eq!(effective(&depth, "0").unwrap(), "128");
        assert_eq!(effective(&depth, "1025").unwrap(), "2048");
        assert_eq!(effective(&depth, "-4"), None);
        assert_eq!(effective(&depth, "0x4000000000000001"), None);
    }

    #[test]
    fn a_choice_goes_by_name_or_number() {
        let kind = Declaration {
            choices: vec!["map".into(), "table".into()],
            ..Declaration::new("av", Kind::Text, "map", 1, "")
        };
        assert_eq!(effective(&kind, "TABLE").unwrap(), "table");
        assert_eq!(effective(&kind, "0").unwrap(), "map");
        assert_eq!(effective(&kind, "2"), None);
        assert_eq!(kind.allowed(), "one of map, table");
    }

    #[test]
    fn lists_ignore_spaces_and_verbosity_takes_names() {
        let list = Declaration::new("if_include", Kind::List, "", 1, "");
        assert_eq!(effective(&list, "eth0, ib0,").unwrap(), "eth0,ib0");
        let verbose = Declaration::new("verbose", Kind::Verbosity, "0", 1, "");
        assert_eq!(effective(&verbose, "Component").unwrap(), "10");
    }
}
