//! The derives behind `mica_framework::Params` and `Growable`, which document them.

mod growable;

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Expr, ExprLit, Field, Lit, RangeLimits, Result, UnOp};

/// Implements `Params` for a struct with named fields.
#[proc_macro_derive(Params, attributes(param))]
pub fn derive_params(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    expand(&input)
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

/// Implements `Growable`, inside `mica-framework`.
#[doc(hidden)]
#[proc_macro_derive(Growable, attributes(growable))]
pub fn derive_growable(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    growable::expand(&input)
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(
            input,
            "parameters are a struct's fields",
        ));
    };
    let params = quote!(::mica_framework::params);
    let (mut declarations, mut initializers) = (Vec::new(), Vec::new());
    for field in &data.fields {
        let (Some(name), ty) = (&field.ident, &field.ty) else {
            return Err(Error::new_spanned(field, "a parameter needs a name"));
        };
        if let Some(details) = details(field)? {
            let opening = format!("[[param]]\nname = \"{name}\"\n{details}type = \"");
            declarations.push(quote!(#opening, <#ty as #params::ParamType>::NAME, "\"\n"));
            initializers.push(quote!(#name: #params::next_value(values, stringify!(#name))?));
        } else {
            declarations.push(quote!(<#ty as #params::Params>::DECLARATIONS));
            initializers.push(quote!(#name: #params::Params::from_values(values)?));
        }
    }
    let name = &input.ident;
    Ok(quote! {
        impl #params::Params for #name {
            const DECLARATIONS: &'static str = ::mica_framework::__join!(#(#declarations),*);

            fn from_values(
                values: &mut dyn Iterator<Item = #params::Value>,
            ) -> ::mica_framework::Result<Self> {
                let _ = &values;
                Ok(Self { #(#initializers),* })
            }
        }
    })
}

/// The TOML lines for a field's help and `#[param]` keys, or `None` if it is flattened.
fn details(field: &Field) -> Result<Option<String>> {
    let (mut lines, mut help) = (String::new(), Vec::new());
    let (mut flatten, mut has_default) = (false, false);
    for attribute in &field.attrs {
        if attribute.path().is_ident("doc") {
            help.push(
                text(&attribute.meta.require_name_value()?.value)?
                    .trim()
                    .to_owned(),
            );
        } else if attribute.path().is_ident("param") {
            attribute.parse_nested_meta(|meta| {
                let key = meta.path.require_ident()?.to_string();
                if key == "flatten" {
                    flatten = true;
                } else {
                    has_default |= key == "default";
                    lines += &key_lines(&key, &meta.value()?.parse()?)?;
                }
                Ok(())
            })?;
        }
    }
    if flatten {
        return Ok(None);
    }
    if help.is_empty() || !has_default {
        let message = "a parameter needs a doc comment and #[param(default = ...)]";
        return Err(Error::new_spanned(field, message));
    }
    Ok(Some(format!("{lines}help = {}\n", quoted(&help.join(" ")))))
}

fn key_lines(key: &str, value: &Expr) -> Result<String> {
    match (key, value) {
        ("default", _) => Ok(format!("default = {}\n", quoted(&text(value)?))),
        ("level", _) => Ok(format!("level = {}\n", number(value)?)),
        ("choices", Expr::Array(choices)) => {
            let choices = choices
                .elems
                .iter()
                .map(|choice| Ok(quoted(&text(choice)?)));
            Ok(format!(
                "choices = [{}]\n",
                choices.collect::<Result<Vec<_>>>()?.join(", ")
            ))
        }
        ("range", Expr::Range(range)) => {
            let mut lines = String::new();
            if let Some(start) = &range.start {
                lines += &format!("min = {}\n", number(start)?);
            }
            if let Some(end) = &range.end {
                let excluded = matches!(range.limits, RangeLimits::HalfOpen(_));
                lines += &format!("max = {}\n", number(end)? - i64::from(excluded));
            }
            Ok(lines)
        }
        _ => Err(Error::new_spanned(
            value,
            "expected default = ..., range = a..=b, choices = [...], level = n or flatten",
        )),
    }
}

/// A literal as a user would type it.
fn text(value: &Expr) -> Result<String> {
    match value {
        Expr::Lit(ExprLit {
            lit: Lit::Str(text),
            ..
        }) => Ok(text.value()),
        Expr::Lit(ExprLit {
            lit: Lit::Bool(flag),
            ..
        }) => Ok(flag.value.to_string()),
        _ => Ok(number(value)?.to_string()),
    }
}

fn number(value: &Expr) -> Result<i64> {
    match value {
        Expr::Lit(ExprLit {
            lit: Lit::Int(number),
            ..
        }) => number.base10_parse(),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => Ok(-number(&unary.expr)?),
        _ => Err(Error::new_spanned(value, "expected a literal")),
    }
}

fn quoted(text: &str) -> String {
    toml_writer::ToTomlValue::to_toml_value(&text)
}
