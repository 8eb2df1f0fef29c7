//! Turns one Rust source file into C declarations.
//!
//! cbindgen gets only the public part of the file, as C sees it in one ABI: functions named
//! `pgaspi_*`, types named `gaspi_*` and constants named `GASPI_*`. A naked function is variadic.

use std::path::Path;

use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Expr, Ident, Item, ItemFn, Lit, Meta, PathArguments, Type, parse_quote};

use crate::{Abi, Result};

pub struct SourceFile {
    /// The file's `//!` comment.
    pub introduction: String,
    definitions: Vec<Item>,
    functions: Vec<ItemFn>,
}

impl SourceFile {
    pub fn read(path: &Path, abi: Abi) -> Result<Self> {
        let file = syn::parse_file(&std::fs::read_to_string(path)?)?;
        let (mut definitions, mut functions) = (Vec::new(), Vec::new());
        for mut item in file.items {
            if !keep(&mut item, abi) {
                continue;
            }
            AsInC.visit_item_mut(&mut item);
            match item {
                Item::Fn(function) => functions.push(prototype(function)?),
                definition => definitions.push(definition),
            }
        }
        Ok(Self { introduction: documentation(&file.attrs), definitions, functions })
    }

    /// The constants, the types and the `gaspi_` functions, documented.
    pub fn declarations(&self, config: &cbindgen::Config) -> Result<String> {
        let functions = self.functions.iter().cloned().map(|mut function| {
            function.sig.ident = without_first_letter(&function.sig.ident);
            Item::Fn(function)
        });
        // One at a time, because cbindgen would sort them by kind.
        let items = self.definitions.iter().cloned().chain(functions);
        Ok(items.map(|item| to_c(item, config)).collect::<Result<Vec<_>>>()?.join("\n"))
    }

    /// The `pgaspi_` functions.
    pub fn profiling_declarations(&self, config: &cbindgen::Config) -> Result<String> {
        let declare = |mut function: ItemFn| {
            function.attrs = vec![parse_quote!(#[unsafe(no_mangle)])];
            to_c(Item::Fn(function), config)
        };
        // pieces/purge.h declares this one, and -Wredundant-decls objects to a second declaration.
        let functions = self.functions.iter().filter(|it| it.sig.ident != "pgaspi_queue_purge");
        functions.cloned().map(declare).collect()
    }
}

fn to_c(item: Item, config: &cbindgen::Config) -> Result<String> {
    let mut config = config.clone();
    config.export.include.extend(name(&item));
    let source = tempfile::NamedTempFile::with_suffix(".rs")?;
    std::fs::write(&source, item.to_token_stream().to_string())?;
    let mut text = Vec::new();
    cbindgen::Builder::new().with_config(config).with_src(&source).generate()?.write(&mut text);
    match String::from_utf8(text)?.trim() {
        "" => Err(format!("cbindgen cannot write {}", name(&item).unwrap_or_default()).into()),
        // C89 allows no comma after the last enumerator.
        text => Ok(text.replace(",\n}", "\n}") + "\n"),
    }
}

fn name(item: &Item) -> Option<String> {
    match item {
        Item::Fn(item) => Some(item.sig.ident.to_string()),
        Item::Const(item) => Some(item.ident.to_string()),
        Item::Type(item) => Some(item.ident.to_string()),
        Item::Enum(item) => Some(item.ident.to_string()),
        Item::Struct(item) => Some(item.ident.to_string()),
        _ => None,
    }
}

/// Whether an item belongs in a header of this ABI. Drops the variants that do not.
fn keep(item: &mut Item, abi: Abi) -> bool {
    let name = name(item).unwrap_or_default();
    let (prefix, attributes) = match item {
        Item::Fn(item) => ("pgaspi_", &mut item.attrs),
        Item::Const(item) => ("GASPI_", &mut item.attrs),
        Item::Type(item) => ("gaspi_", &mut item.attrs),
        Item::Struct(item) => ("gaspi_", &mut item.attrs),
        Item::Enum(item) => {
            let variants = std::mem::take(&mut item.variants).into_iter();
            item.variants =
                variants.filter_map(|mut it| enabled(&mut it.attrs, abi).then_some(it)).collect();
            ("gaspi_", &mut item.attrs)
        }
        _ => return false,
    };
    name.starts_with(prefix) && enabled(attributes, abi)
}

/// Decides and removes the `cfg` attributes. All but the ABI's count as true.
fn enabled(attributes: &mut Vec<Attribute>, abi: Abi) -> bool {
    let other_abi: Attribute = match abi {
        Abi::Gpi16 => parse_quote!(#[cfg(feature = "abi-1-5")]),
        Abi::Gpi15 => parse_quote!(#[cfg(not(feature = "abi-1-5"))]),
    };
    let enabled = !has(attributes, &other_abi);
    attributes.retain(|attribute| !attribute.path().is_ident("cfg"));
    enabled
}

fn has(attributes: &[Attribute], wanted: &Attribute) -> bool {
    let text = |attribute: &Attribute| attribute.to_token_stream().to_string();
    attributes.iter().any(|attribute| text(attribute) == text(wanted))
}

fn prototype(mut function: ItemFn) -> Result<ItemFn> {
    if !documentation(&function.attrs).lines().any(|line| line.starts_with("Returns ")) {
        let name = &function.sig.ident;
        return Err(format!("{name} needs a comment with a line that starts \"Returns \"").into());
    }
    function.block.stmts.clear();
    if has(&function.attrs, &parse_quote!(#[unsafe(naked)])) {
        function.sig.variadic = Some(syn::Variadic {
            attrs: Vec::new(),
            pat: None,
            dots: Default::default(),
            comma: None,
        });
    }
    Ok(function)
}

fn documentation(attributes: &[Attribute]) -> String {
    let lines = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => match &pair.value {
            Expr::Lit(syn::ExprLit { lit: Lit::Str(line), .. }) => Some(line.value()),
            _ => None,
        },
        _ => None,
    });
    lines.map(|line| line.trim().to_owned()).collect::<Vec<_>>().join("\n")
}

fn without_first_letter(name: &Ident) -> Ident {
    Ident::new(&name.to_string()[1..], name.span())
}

/// Replaces the types of src/capi/arguments.rs by what they stand for.
struct AsInC;

impl VisitMut for AsInC {
    fn visit_type_mut(&mut self, node: &mut Type) {
        visit_mut::visit_type_mut(self, node);
        let Type::Path(path) = node else { return };
        let Some(last) = path.path.segments.last() else { return };
        let inner = match &last.arguments {
            PathArguments::AngleBracketed(generics) => generics.args.first(),
            _ => None,
        };
        *node = match last.ident.to_string().as_str() {
            "Small" | "Code" => parse_quote!(#inner),
            "Out" | "Array" => parse_quote!(*mut #inner),
            "Void" => parse_quote!(()),
            _ => return,
        };
    }

    /// That the library ignores a parameter is no part of its name.
    fn visit_pat_ident_mut(&mut self, node: &mut syn::PatIdent) {
        if node.ident.to_string().starts_with('_') {
            node.ident = without_first_letter(&node.ident);
        }
    }
}
