//! The derive behind `mica_framework::abi::Growable`, which documents it.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, LitInt, Result};

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let mut bytes = None;
    for attribute in input
        .attrs
        .iter()
        .filter(|it| it.path().is_ident("growable"))
    {
        attribute.parse_nested_meta(|meta| {
            bytes = Some(meta.value()?.parse::<LitInt>()?.base10_parse::<usize>()?);
            Ok(())
        })?;
    }
    let (Data::Struct(data), Some(bytes)) = (&input.data, bytes) else {
        let message = "expected a struct with #[growable(bytes = ...)]";
        return Err(Error::new_spanned(input, message));
    };
    let (name, fields, words) = (&input.ident, data.fields.members(), bytes / 8);
    Ok(quote! {
        const _: () = assert!(size_of::<#name>() <= #words * 8, "it has outgrown its room");

        impl crate::abi::Growable for #name {
            type Room = [u64; #words];
        }

        impl From<#name> for crate::abi::Padded<#name> {
            #[inline(always)]
            fn from(value: #name) -> Self {
                // Field by field, so that the gaps stay zero.
                let mut padded = Self { room: [0; #words] };
                #(padded.value.#fields = value.#fields;)*
                padded
            }
        }
    })
}
