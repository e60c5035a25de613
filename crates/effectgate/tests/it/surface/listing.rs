//! Writing out what the crate's root exports: a paragraph for each item, and a line for each promise.

use std::collections::{BTreeMap, BTreeSet};

use quote::{ToTokens, format_ident, quote};
use syn::punctuated::Punctuated;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, FnArg, ImplItem, Item, ItemImpl, PathSegment, ReceiverKind, Signature, Token,
    TraitItem, Visibility,
};

use super::source::{Place, Source, has, imports};

/// Implementations that are no part of the promise.
const UNSTABLE_TRAITS: [&str; 1] = ["JsonSchema"];

/// The name under which each definition is exported.
type Exports = BTreeMap<Place, String>;

/// What is promised of one item.
struct Paragraph {
    /// Its definition, with its fields or variants in their order.
    own: Vec<String>,
    /// Its methods and its traits, which may be spread over many files.
    implemented: BTreeSet<String>,
}

pub(super) fn listing(source: &Source) -> String {
    let exports = exports(source);
    let writer = |module| Writer { source, exports: &exports, module, named: Vec::new() };
    let mut paragraphs = BTreeMap::new();
    for (place, name) in &exports {
        let item = source.item(place).unwrap_or_else(|| panic!("cannot list {place:?}"));
        paragraphs.insert(name.clone(), writer(&place[..place.len() - 1]).definition(name, item));
    }
    for (module, items) in &source.modules {
        for item in items {
            if let Item::Impl(block) = item
                && let Some((name, lines)) = writer(module).implementation(block)
            {
                paragraphs.get_mut(&name).unwrap().implemented.extend(lines);
            }
        }
    }
    let paragraph = |Paragraph { own, implemented }| {
        let lines: Vec<_> = own.into_iter().chain(implemented).collect();
        format!("\n{}\n", lines.join("\n    "))
    };
    paragraphs.into_values().map(paragraph).collect()
}

fn exports(source: &Source) -> Exports {
    let (root, mut exports) = (vec!["effectgate".to_owned()], Exports::new());
    for item in &source.modules[&root] {
        match item {
            Item::Use(it) if is_shown(&it.vis, &it.attrs) => {
                for (name, path) in imports(item) {
                    let twin = exports.insert(source.resolve(&root, &path), name);
                    assert_eq!(twin, None, "an item has one public name");
                }
            }
            Item::Use(_) => {}
            Item::Mod(it) if !is_shown(&it.vis, &it.attrs) => {}
            _ => panic!("lib.rs only declares modules and re-exports: {}", text(item)),
        }
    }
    exports
}

/// Writes code from one module, with each path as a user would know it.
struct Writer<'s> {
    source: &'s Source,
    exports: &'s Exports,
    module: &'s [String],
    /// Whatever the paths so far have named.
    named: Vec<Place>,
}

impl Writer<'_> {
    fn definition(&mut self, name: &str, item: &Item) -> Paragraph {
        let mut item = item.clone();
        let attributes = match &mut item {
            Item::Enum(it) => std::mem::take(&mut it.attrs),
            Item::Fn(it) => std::mem::take(&mut it.attrs),
            Item::Struct(it) => std::mem::take(&mut it.attrs),
            Item::Trait(it) => std::mem::take(&mut it.attrs),
            _ => panic!("{name} is of a kind that this test cannot list yet"),
        };
        assert!(!is_hidden(&attributes), "{name} is hidden, so hide its export too");
        self.visit_item_mut(&mut item);
        let open = if has(&attributes, "non_exhaustive") { "#[non_exhaustive] " } else { "" };
        let mut lines = Vec::new();
        match item {
            Item::Enum(it) => {
                lines.push(format!("{open}enum {name}{}", text(&it.generics)));
                for variant in it.variants.iter().filter(|it| !is_hidden(&it.attrs)) {
                    let mut fields = variant.fields.clone();
                    fields.iter_mut().for_each(|field| field.attrs.clear());
                    lines.push(format!("{name}::{}{}", variant.ident, text(&fields)));
                }
            }
            Item::Struct(it) => {
                let is_opaque = open.is_empty() && it.fields.iter().any(|it| !is_public(&it.vis));
                let rest = if is_opaque { " { .. }" } else { "" };
                lines.push(format!("{open}struct {name}{}{rest}", text(&it.generics)));
                for (member, field) in it.fields.members().zip(&it.fields) {
                    if is_shown(&field.vis, &field.attrs) {
                        lines.push(format!("{name}.{}: {}", text(&member), text(&field.ty)));
                    }
                }
            }
            // One more item to implement is a change, so those are on the trait's own line.
            Item::Trait(it) => {
                let (mut required, mut provided) = (String::new(), Vec::new());
                for member in &it.items {
                    match member {
                        TraitItem::Fn(it) if it.default.is_some() => {
                            provided.push(signature(&format!("{name}::"), &it.sig));
                        }
                        TraitItem::Fn(it) => required += &format!("{}; ", signature("", &it.sig)),
                        other => required += &format!("{} ", text(other)),
                    }
                }
                let (generics, bounds) = (text(&it.generics), text(&it.supertraits));
                lines.push(format!("trait {name}{generics}: {bounds} {{ {required}}}"));
                lines.extend(provided);
            }
            Item::Fn(it) => lines.push(signature("", &it.sig)),
            _ => {}
        }
        let derived = attributes.iter().filter(|it| it.path().is_ident("derive")).flat_map(|it| {
            it.parse_args_with(Punctuated::<syn::Path, Token![,]>::parse_terminated).unwrap()
        });
        let traits = derived.filter(is_stable).flat_map(|mut path| {
            self.visit_path_mut(&mut path);
            match text(&path).as_str() {
                "thiserror::Error" => vec!["Display".to_owned(), "std::error::Error".to_owned()],
                other => vec![other.to_owned()],
            }
        });
        let implemented = traits.map(|it| format!("impl {it} for {name}")).collect();
        Paragraph { own: lines, implemented }
    }

    /// The exported type that `block` is about, and its lines; none if no user can reach it.
    fn implementation(&mut self, block: &ItemImpl) -> Option<(String, Vec<String>)> {
        let mut block = block.clone();
        if is_hidden(&block.attrs) || block.trait_.as_ref().is_some_and(|it| !is_stable(&it.0)) {
            return None;
        }
        self.visit_type_mut(&mut block.self_ty);
        block.trait_.iter_mut().for_each(|(path, _)| self.visit_path_mut(path));
        let is_internal = |it| self.source.item(it).is_some() && !self.exports.contains_key(it);
        if self.named.iter().any(|it: &Place| is_internal(it)) {
            return None;
        }
        let name = self.named.iter().find_map(|it| self.exports.get(it))?.clone();
        self.visit_generics_mut(&mut block.generics);

        let (mut lines, mut types) = (Vec::new(), String::new());
        let subject = text(&block.self_ty);
        for member in &mut block.items {
            match member {
                ImplItem::Fn(it) if is_shown(&it.vis, &it.attrs) => {
                    self.visit_signature_mut(&mut it.sig);
                    lines.push(signature(&format!("{subject}::"), &it.sig));
                }
                ImplItem::Const(it) if is_shown(&it.vis, &it.attrs) => {
                    self.visit_type_mut(&mut it.ty);
                    lines.push(format!("const {subject}::{}: {}", it.ident, text(&it.ty)));
                }
                ImplItem::Type(it) => {
                    self.visit_type_mut(&mut it.ty);
                    types += &format!(" {{ type {} = {} }}", it.ident, text(&it.ty));
                }
                _ => {}
            }
        }
        if let Some((path, _)) = &block.trait_ {
            let (generics, bounds) = (&block.generics, &block.generics.where_clause);
            let bounds = bounds.as_ref().map(|it| format!(" {}", text(it))).unwrap_or_default();
            lines.push(format!(
                "impl{} {} for {subject}{bounds}{types}",
                text(generics),
                text(path)
            ));
        }
        Some((name, lines))
    }
}

impl VisitMut for Writer<'_> {
    fn visit_path_mut(&mut self, path: &mut syn::Path) {
        visit_mut::visit_path_mut(self, path);
        let written: Vec<_> = path.segments.iter().map(|it| it.ident.to_string()).collect();
        let place = self.source.resolve(self.module, &written);
        let last = place.last().unwrap();
        let shown = match self.exports.get(&place) {
            Some(name) => std::slice::from_ref(name),
            None if place[0] == "std" && !self.exports.values().any(|it| it == last) => {
                std::slice::from_ref(last)
            }
            None => &place[..],
        };
        let arguments = path.segments.last().unwrap().arguments.clone();
        path.leading_colon = None;
        path.segments = shown.iter().map(|it| PathSegment::from(format_ident!("{it}"))).collect();
        path.segments.last_mut().unwrap().arguments = arguments;
        self.named.push(place);
    }

    fn visit_attribute_mut(&mut self, _: &mut Attribute) {}

    fn visit_block_mut(&mut self, _: &mut syn::Block) {}

    fn visit_visibility_mut(&mut self, _: &mut Visibility) {}
}

/// Without the names of its parameters, on which no caller depends.
fn signature(owner: &str, signature: &Signature) -> String {
    let Signature { constness, asyncness, ident, generics, inputs, output, .. } = signature;
    let inputs = inputs.iter().map(|input| match input {
        FnArg::Receiver(it) if matches!(it.kind, ReceiverKind::Value) => quote!(self),
        FnArg::Receiver(it) => quote!(#it),
        FnArg::Typed(it) => it.ty.to_token_stream(),
    });
    let bounds = &generics.where_clause;
    let rest = text(&quote!(#ident #generics (#(#inputs),*) #output #bounds));
    format!("{} {owner}{}", text(&quote!(#constness #asyncness fn)), rest.trim_end_matches(','))
}

/// Tokens, spaced as rustfmt would.
fn text(tokens: &impl ToTokens) -> String {
    let spaced = tokens.to_token_stream().to_string();
    let closed = [" :: ", " < ", "< ", " >", " ,", "& "]
        .iter()
        .fold(spaced, |text, sign| text.replace(sign, sign.trim()));
    closed
        .replace(" : ", ": ")
        .replace(" (", "(")
        .replace("->(", "-> (")
        .replace("=(", "= (")
        .replace(",(", ", (")
}

fn is_shown(visibility: &Visibility, attributes: &[Attribute]) -> bool {
    is_public(visibility) && !is_hidden(attributes)
}

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

fn is_hidden(attributes: &[Attribute]) -> bool {
    has(attributes, "doc(hidden)") || has(attributes, "cfg(test)")
}

fn is_stable(of_trait: &syn::Path) -> bool {
    !UNSTABLE_TRAITS.iter().any(|name| of_trait.segments.last().unwrap().ident == name)
}
