//! The modules of some crates, and what a name means in each.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Attribute, Item, UseTree};

/// A path from a crate's name on.
pub(super) type Place = Vec<String>;

pub(super) struct Source {
    pub(super) modules: BTreeMap<Place, Vec<Item>>,
}

impl Source {
    /// Reads these crates, each of which has a folder in `folder`. The first is the one that users see.
    pub(super) fn read(folder: &Path, crates: &[&str]) -> Self {
        let mut source = Self { modules: BTreeMap::new() };
        for name in crates {
            let src = folder.join(name).join("src");
            source.add(vec![name.replace('-', "_")], &src, parse(&src.join("lib.rs")));
        }
        let root = source.modules[&vec![crates[0].to_owned()]].iter();
        source.expand_macros(&root.flat_map(imports).map(|(name, _)| name).collect::<Vec<_>>());
        source
    }

    /// Where the thing that `path` names in `module` is defined. Anything from elsewhere keeps its path.
    pub(super) fn resolve(&self, module: &[String], path: &[String]) -> Place {
        let (first, rest) = path.split_first().unwrap();
        let start = match first.as_str() {
            "crate" => module[..1].to_vec(),
            name => self.member(module, name).unwrap_or_else(|| vec![first.clone()]),
        };
        rest.iter().fold(start, |place, name| {
            self.member(&place, name).unwrap_or_else(|| [place, vec![name.clone()]].concat())
        })
    }

    /// The item that is defined at `place`.
    pub(super) fn item(&self, place: &[String]) -> Option<&Item> {
        let (name, module) = place.split_last()?;
        self.modules.get(module)?.iter().find(|item| defined(item).is_some_and(|it| it == name))
    }

    fn member(&self, module: &[String], name: &str) -> Option<Place> {
        let (items, own) = (self.modules.get(module)?, [module, &[name.to_owned()]].concat());
        match name {
            "self" => return Some(module.to_vec()),
            "super" => return Some(module[..module.len() - 1].to_vec()),
            // A function is never a step of a path, and may have the name of a module or a crate.
            _ if self.item(&own).is_some_and(|it| !matches!(it, Item::Fn(_))) => return Some(own),
            _ => {}
        }
        let all: Vec<_> = items.iter().flat_map(imports).collect();
        if let Some((_, path)) = all.iter().find(|(alias, path)| alias == name && path[0] != name) {
            return Some(self.resolve(module, path));
        }
        // Our globs are all of a module's own children.
        let mut globs = all.iter().filter(|(alias, path)| alias == "*" && path[0] == "self");
        globs.find_map(|(_, path)| self.member(&self.resolve(module, path), name))
    }

    fn add(&mut self, module: Place, folder: &Path, items: Vec<Item>) {
        for item in &items {
            let Item::Mod(child) = item else { continue };
            if has(&child.attrs, "cfg(test)") {
                continue;
            }
            let name = child.ident.to_string();
            let folder = folder.join(&name);
            let inner = match (&child.content, folder.with_extension("rs")) {
                (Some((_, inner)), _) => inner.clone(),
                (None, file) if file.exists() => parse(&file),
                (None, _) => parse(&folder.join("mod.rs")),
            };
            self.add([&module[..], &[name]].concat(), &folder, inner);
        }
        self.modules.insert(module, items);
    }

    /// Adds what our own macros write for these `types`. Each calls the type that it is given `$name`.
    fn expand_macros(&mut self, types: &[String]) {
        let mut bodies = BTreeMap::new();
        for item in self.modules.values().flatten() {
            if let Item::Macro(syn::ItemMacro { ident: Some(name), mac, .. }) = item {
                let groups = mac.tokens.clone().into_iter().filter_map(|token| match token {
                    TokenTree::Group(group) => Some(group.stream()),
                    _ => None,
                });
                bodies.insert(name.to_string(), groups.last().unwrap());
            }
        }
        for items in self.modules.values_mut() {
            for item in items.clone() {
                let Item::Macro(syn::ItemMacro { ident: None, mac, .. }) = item else { continue };
                let called = mac.path.segments.last().unwrap().ident.to_string();
                let Some(body) = bodies.get(&called) else { continue };
                for token in mac.tokens {
                    if let TokenTree::Ident(name) = token
                        && types.contains(&name.to_string())
                    {
                        let file = syn::parse2::<syn::File>(substitute(body.clone(), &name));
                        items.extend(file.unwrap_or_else(|why| panic!("{called}!: {why}")).items);
                    }
                }
            }
        }
    }
}

/// The names that an item brings in, each with its path.
pub(super) fn imports(item: &Item) -> Vec<(String, Vec<String>)> {
    fn walk(tree: &UseTree, prefix: &[String]) -> Vec<(String, Vec<String>)> {
        let to = |name: &Ident| match name == "self" && !prefix.is_empty() {
            true => prefix.to_vec(),
            false => [prefix, &[name.to_string()]].concat(),
        };
        match tree {
            UseTree::Path(step) => walk(&step.tree, &to(&step.ident)),
            UseTree::Name(it) => vec![(to(&it.ident).pop().unwrap(), to(&it.ident))],
            UseTree::Rename(it) => vec![(it.rename.to_string(), to(&it.ident))],
            UseTree::Glob(_) => vec![("*".to_owned(), prefix.to_vec())],
            UseTree::Group(group) => group.items.iter().flat_map(|it| walk(it, prefix)).collect(),
        }
    }
    if let Item::Use(item) = item { walk(&item.tree, &[]) } else { Vec::new() }
}

/// Whether one of `attributes` is this, written without spaces.
pub(super) fn has(attributes: &[Attribute], wanted: &str) -> bool {
    attributes.iter().any(|it| it.meta.to_token_stream().to_string().replace(' ', "") == wanted)
}

fn defined(item: &Item) -> Option<&Ident> {
    Some(match item {
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Mod(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        _ => return None,
    })
}

fn parse(file: &Path) -> Vec<Item> {
    let parsed = syn::parse_file(&fs::read_to_string(file).unwrap());
    parsed.unwrap_or_else(|why| panic!("{}: {why}", file.display())).items
}

/// A macro's body for one type. A repetition is written once, and any other variable as its own name.
fn substitute(body: TokenStream, name: &Ident) -> TokenStream {
    let (mut tokens, mut written) = (body.into_iter(), TokenStream::new());
    while let Some(token) = tokens.next() {
        match token {
            TokenTree::Punct(sign) if sign.as_char() == '$' => match tokens.next().unwrap() {
                TokenTree::Ident(variable) if variable == "name" => name.to_tokens(&mut written),
                TokenTree::Group(repeated) => {
                    written.extend(substitute(repeated.stream(), name));
                    tokens.next();
                }
                other => other.to_tokens(&mut written),
            },
            TokenTree::Group(group) => {
                Group::new(group.delimiter(), substitute(group.stream(), name))
                    .to_tokens(&mut written);
            }
            other => other.to_tokens(&mut written),
        }
    }
    written
}
