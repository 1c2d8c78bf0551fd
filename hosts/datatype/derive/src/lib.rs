//! `#[derive(Equivalence)]`. Use it through the `mica` crate, which documents it.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, parse_macro_input};

/// Gives a struct of plain fields a datatype, which leaves out its padding.
#[proc_macro_derive(Equivalence)]
pub fn derive_equivalence(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    expand(&input)
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let name = &input.ident;
    let Data::Struct(data) = &input.data else {
        let message = "only a struct can derive Equivalence; send other types with `send_value`";
        return Err(Error::new_spanned(name, message));
    };
    // A static in a generic function is shared by all its instances, and their layouts differ.
    if !input.generics.params.is_empty() {
        let message = "a generic struct cannot derive Equivalence; send it with `send_value`";
        return Err(Error::new_spanned(&input.generics, message));
    }
    let members = data.fields.members();
    let types = data.fields.iter().map(|field| &field.ty);
    Ok(quote! {
        // SAFETY: each field is `Items`, so any bytes are valid, and the compiler gives the offsets.
        unsafe impl ::mica::Equivalence for #name {
            fn datatype() -> &'static ::mica::Datatype {
                static DATATYPE: ::std::sync::OnceLock<::mica::Datatype> = ::std::sync::OnceLock::new();
                DATATYPE.get_or_init(|| ::mica::derived_datatype::<Self>(::std::vec![
                    #(::mica::derived_field::<#types>(::std::mem::offset_of!(Self, #members))),*
                ]))
            }
        }
    })
}
