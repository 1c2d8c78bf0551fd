//! The macros that turn a trait impl into a plugin, or into a built-in component.
//!
//! Both forms give a [`Component`] and a manifest: TOML that holds the component's name, rank and
//! parameters. A plugin carries it in the ELF section `.mica_manifest`, so the registry reads it
//! without running any of the plugin's code.

use crate::Component;

/// A component that is linked into the host.
pub struct Builtin {
    /// Its manifest.
    pub manifest: &'static str,
    /// Makes its entry points.
    pub component: fn() -> Component,
}

inventory::collect!(Builtin);

/// Every component that is linked into this program.
pub fn builtins() -> impl Iterator<Item = &'static Builtin> {
    inventory::iter::<Builtin>.into_iter()
}

/// Makes this crate a btl plugin. Its library must be a `cdylib` named `mca_btl_<name>`.
///
/// `export_btl!(Acme, name = "acme", exclusivity = 400)` is enough. These may follow, in order:
///
/// - `reach = "..."`: which peers an open module is sure to reach, so that the registry need not
///   load btls of lower exclusivity. `"process"` is only itself; `"host"` is only this host;
///   `"fabric"` (the default) is this host and maybe others; `"network"` is every host.
/// - `aliases = ["..."]`: other names.
///
/// The package's `description` is the component's summary.
#[macro_export]
macro_rules! export_btl {
    ($type:ty, name = $name:literal, exclusivity = $($rest:tt)*) => {
        $crate::__component!(plugin, btl, Btl, $type, $name, $($rest)*);
    };
}

/// Makes this crate an mtl plugin: `export_mtl!(Acme, name = "acme", priority = 10)`.
///
/// See [`export_btl!`]. With `reach = "fabric"` it is tried unasked only when a job spans hosts.
#[macro_export]
macro_rules! export_mtl {
    ($type:ty, name = $name:literal, priority = $($rest:tt)*) => {
        $crate::__component!(plugin, mtl, Mtl, $type, $name, $($rest)*);
    };
}

/// Makes this crate a layer plugin: `export_layer!(Acme, name = "acme", priority = 10)`.
///
/// A job uses a layer only if it asks for it. That of the highest priority lies nearest the wire.
#[macro_export]
macro_rules! export_layer {
    ($type:ty, name = $name:literal, priority = $($rest:tt)*) => {
        $crate::__component!(plugin, layer, Layer, $type, $name, $($rest)*);
    };
}

/// Makes this crate a coll plugin: `export_coll!(Acme, name = "acme", priority = 60)`.
///
/// Calls are offered by falling priority. The built-in `sm` has 50, `han` 35 and `tuned` 30.
#[macro_export]
macro_rules! export_coll {
    ($type:ty, name = $name:literal, priority = $($rest:tt)*) => {
        $crate::__component!(plugin, coll, Coll, $type, $name, $($rest)*);
    };
}

/// Makes this crate an av plugin: `export_av!(Acme, name = "acme", priority = 10)`.
#[macro_export]
macro_rules! export_av {
    ($type:ty, name = $name:literal, priority = $($rest:tt)*) => {
        $crate::__component!(plugin, av, Av, $type, $name, $($rest)*);
    };
}

/// Makes this crate an accelerator plugin: `export_accelerator!(Acme, name = "acme", priority = 10)`.
#[macro_export]
macro_rules! export_accelerator {
    ($type:ty, name = $name:literal, priority = $($rest:tt)*) => {
        $crate::__component!(plugin, accelerator, Accelerator, $type, $name, $($rest)*);
    };
}

/// Makes this crate a fifo plugin: `export_fifo!(Acme, name = "acme", priority = 10)`.
#[macro_export]
macro_rules! export_fifo {
    ($type:ty, name = $name:literal, priority = $($rest:tt)*) => {
        $crate::__component!(plugin, fifo, Fifo, $type, $name, $($rest)*);
    };
}

/// Like [`export_btl!`], for a component that is linked into the host. Such components can share
/// a crate, so `summary = "..."` may come last.
#[macro_export]
macro_rules! builtin_btl {
    ($type:ty, name = $name:literal, exclusivity = $($rest:tt)*) => {
        $crate::__component!(builtin, btl, Btl, $type, $name, $($rest)*);
    };
}

/// Like [`export_mtl!`], for a component that is linked into the host.
#[macro_export]
macro_rules! builtin_mtl {
    ($type:ty, name = $name:literal, priority = $($rest:tt)*) => {
        $crate::__component!(builtin, mtl, Mtl, $type, $name, $($rest)*);
    };
}

/// Like [`export_layer!`], for a component that is linked into the host.
#[macro_export]
macro_rules! builtin_layer {
    ($type:ty, name = $name:literal, priority = $($rest:tt)*) => {
        $crate::__component!(builtin, layer, Layer, $type, $name, $($rest)*);
    };
}

/// Like [`export_av!`], for a component that is linked into the host.
#[macro_export]
macro_rules! builtin_av {
    ($type:ty, name = $name:literal, priority = $($rest:tt)*) => {
        $crate::__component!(builtin, av, Av, $type, $name, $($rest)*);
    };
}

/// Like [`export_fifo!`], for a component that is linked into the host.
#[macro_export]
macro_rules! builtin_fifo {
    ($type:ty, name = $name:literal, priority = $($rest:tt)*) => {
        $crate::__component!(builtin, fifo, Fifo, $type, $name, $($rest)*);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __component {
    (
        $form:ident, $framework:ident, $trait:ident, $type:ty, $name:literal, $rank:literal
        $(, reach = $reach:literal)? $(, aliases = [$($alias:literal),*])?
        $(, summary = $summary:literal)? $(,)?
    ) => {
        const _: () = {
            const MANIFEST: &str = $crate::__join!(
                concat!(
                    "framework = '", stringify!($framework), "'\nname = '", $name,
                    "'\nversion = '", env!("CARGO_PKG_VERSION"), "'\npriority = ", $rank,
                    "\naliases = [", $($("'", $alias, "',",)*)? "]\nreach = '",
                ),
                [$($reach,)? $crate::__component!(@reach $framework)][0],
                "'\nsummary = '''",
                [$($summary,)? env!("CARGO_PKG_DESCRIPTION")][0],
                "'''\nabi = ",
                $crate::abi::VERSION,
                "\n",
                <<$type as $crate::$framework::$trait>::Params as $crate::Params>::DECLARATIONS
            );
            $crate::__component!(@$form $crate::Component::$framework::<$type>);
        };
    };
    (@reach btl) => { "fabric" };
    (@reach $other:ident) => { "network" };
    (@builtin $component:expr) => {
        $crate::__private::inventory::submit! {
            $crate::Builtin { manifest: MANIFEST, component: $component }
        }
    };
    (@plugin $component:expr) => {
        // Exported by name, so that the linker keeps the section.
        #[unsafe(no_mangle)]
        #[unsafe(link_section = ".mica_manifest")]
        static MICA_MANIFEST: [u8; MANIFEST.len()] = $crate::__private::joined(&[MANIFEST]);

        #[unsafe(no_mangle)]
        extern "C" fn mica_component() -> $crate::Component {
            $component()
        }
    };
}

/// `concat!` for constants.
#[doc(hidden)]
#[macro_export]
macro_rules! __join {
    ($($part:expr),*) => {{
        const PARTS: &[&str] = &[$($part),*];
        const BYTES: [u8; $crate::__private::joined_len(PARTS)] = $crate::__private::joined(PARTS);
        match ::core::str::from_utf8(&BYTES) {
            Ok(text) => text,
            Err(_) => panic!("joined strings are text"),
        }
    }};
}

#[doc(hidden)]
pub const fn joined_len(mut parts: &[&str]) -> usize {
    let mut len = 0;
    while let [first, rest @ ..] = parts {
        (len, parts) = (len + first.len(), rest);
    }
    len
}

#[doc(hidden)]
pub const fn joined<const LEN: usize>(mut parts: &[&str]) -> [u8; LEN] {
    let mut bytes = [0; LEN];
    let mut room: &mut [u8] = &mut bytes;
    while let [first, rest @ ..] = parts {
        let (filled, left) = room.split_at_mut(first.len());
        filled.copy_from_slice(first.as_bytes());
        (room, parts) = (left, rest);
    }
    bytes
}
