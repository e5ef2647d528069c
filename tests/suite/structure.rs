//! No modules import each other in a circle.
//!
//! Among the children of any module, "something under A refers to something under B" must have no loop.
//! The parent's own file is one more node beside its children. Its `mod x;` and `pub use x::…` lines are not
//! references, and a name that it re-exports is a reference to the child that defines it. Test modules are
//! ignored, and so are method calls, which need no import.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use beckon_tests::{Sandbox, repository};
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree, Visibility};

const CRATES: [&str; 9] =
    ["proto", "sys", "link", "agent-config", "relay", "player-agent", "cms-cli", "bench", "tests"];

/// The segments of a path. Those of a module start below the crate's root.
type Segments = Vec<String>;

/// A path as the source spells it.
struct Reference {
    path: Segments,
    /// The item that it appears in.
    item: String,
    is_reexport: bool,
}

/// What one module says, without its children.
#[derive(Default)]
struct Module {
    file: String,
    defined: BTreeSet<String>,
    imports: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    references: Vec<Reference>,
}

/// Fills in a [`Module`] from one of its items.
struct Collector<'a> {
    module: &'a mut Module,
    item: String,
}

impl Collector<'_> {
    fn refer(&mut self, path: Segments, is_reexport: bool) {
        self.module.references.push(Reference { path, item: self.item.clone(), is_reexport });
    }

    fn import(&mut self, mut path: Segments, tree: &UseTree, is_reexport: bool) {
        let (original, alias) = match tree {
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
            UseTree::Path(branch) => {
                path.push(branch.ident.to_string());
                return self.import(path, &branch.tree, is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.import(path.clone(), tree, is_reexport);
                }
                return;
            }
            UseTree::Glob(_) => {
                self.module.globs.push(path.clone());
                return self.refer(path, is_reexport);
            }
        };
        if original != "self" {
            path.push(original.to_string());
        }
        let name = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.module.imports.insert(name, path.clone());
        self.refer(path, is_reexport);
    }
}

impl Visit<'_> for Collector<'_> {
    fn visit_item_use(&mut self, item: &ItemUse) {
        let is_reexport = !matches!(item.vis, Visibility::Inherited);
        self.import(Vec::new(), &item.tree, is_reexport);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.refer(path.segments.iter().map(|segment| segment.ident.to_string()).collect(), false);
        visit::visit_path(self, path);
    }

    /// `pub(super)` holds a path, but uses nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}

    /// A macro's body has no grammar, so any names that `::` joins are taken for a path.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let mut paths: Vec<Segments> = Vec::new();
        let mut punctuation = String::new();
        for token in tokens.clone() {
            match token {
                TokenTree::Punct(mark) => {
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) => match (punctuation.as_str(), paths.last_mut()) {
                    ("::", Some(path)) => path.push(name.to_string()),
                    // A field or a method.
                    ("." | "?.", _) => {}
                    _ => paths.push(vec![name.to_string()]),
                },
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Literal(_) => {}
            }
            punctuation.clear();
        }
        for path in paths {
            self.refer(path, false);
        }
    }
}

fn defined_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn describe(item: &Item) -> String {
    if let Item::Impl(block) = item
        && let syn::Type::Path(target) = &*block.self_ty
        && let Some(last) = target.path.segments.last()
    {
        return format!("`impl {}`", last.ident);
    }
    match (item, defined_name(item)) {
        (_, Some(name)) => format!("`{name}`"),
        (Item::Use(_), _) => "a `use`".to_owned(),
        _ => "an item".to_owned(),
    }
}

fn is_for_tests(module: &ItemMod) -> bool {
    let mut lists = module.attrs.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn child_of(parent: &[String], name: &str) -> Segments {
    [parent, &[name.to_owned()]].concat()
}

/// The modules of one library or program.
struct Tree {
    source_folder: PathBuf,
    modules: BTreeMap<Segments, Module>,
}

/// For each sibling, the siblings that it refers to, each with one place where it does.
type Graph = BTreeMap<String, BTreeMap<String, String>>;

impl Tree {
    fn read(source_folder: &Path, root_file: &str) -> Self {
        let mut tree = Self { source_folder: source_folder.to_owned(), modules: BTreeMap::new() };
        tree.add_file(Vec::new(), root_file);
        tree
    }

    fn add_file(&mut self, path: Segments, file: &str) {
        let source = std::fs::read_to_string(self.source_folder.join(file));
        let source = source.unwrap_or_else(|error| panic!("cannot read {file}: {error}"));
        let parsed = syn::parse_file(&source).unwrap_or_else(|error| panic!("cannot parse {file}: {error}"));
        self.add_module(path, file, &parsed.items);
    }

    fn add_module(&mut self, path: Segments, file: &str, items: &[Item]) {
        let mut module = Module { file: file.to_owned(), ..Module::default() };
        for item in items {
            match item {
                Item::Mod(child) if is_for_tests(child) => {}
                Item::Mod(child) => self.add_child(&path, file, child),
                _ => {
                    module.defined.extend(defined_name(item));
                    Collector { module: &mut module, item: describe(item) }.visit_item(item);
                }
            }
        }
        self.modules.insert(path, module);
    }

    fn add_child(&mut self, parent: &[String], parent_file: &str, child: &ItemMod) {
        let path = child_of(parent, &child.ident.to_string());
        let stem = path.join("/");
        if let Some((_, items)) = &child.content {
            self.add_module(path, parent_file, items);
        } else if self.source_folder.join(format!("{stem}.rs")).exists() {
            self.add_file(path, &format!("{stem}.rs"));
        } else {
            self.add_file(path, &format!("{stem}/mod.rs"));
        }
    }

    /// The module that defines what `path` means inside `from`, if this crate does.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Segments> {
        let (name, rest) = path.split_first()?;
        let module = &self.modules[from];
        let next = match name.as_str() {
            "crate" => Vec::new(),
            "self" => from.to_vec(),
            "super" => from.split_last()?.1.to_vec(),
            _ if self.modules.contains_key(&child_of(from, name)) => child_of(from, name),
            _ if module.defined.contains(name) => return Some(from.to_vec()),
            _ => return self.resolve_import(from, name, rest),
        };
        // What cannot be found there was defined by a macro.
        self.resolve(&next, rest).or(Some(next))
    }

    fn resolve_import(&self, from: &[String], name: &str, rest: &[String]) -> Option<Segments> {
        let module = &self.modules[from];
        if let Some(import) = module.imports.get(name) {
            // `use anyhow::anyhow` names another crate, and not itself.
            return if import[0] == name { None } else { self.resolve(from, &[import, rest].concat()) };
        }
        // A glob's own path is never looked up in the globs.
        if module.globs.iter().any(|glob| glob[0] == name) {
            return None;
        }
        for glob in &module.globs {
            let Some(source) = self.resolve(from, glob) else { continue };
            let offered = &self.modules[&source];
            if source != from && (offered.defined.contains(name) || offered.imports.contains_key(name)) {
                return self.resolve(&source, &[&[name.to_owned()], rest].concat());
            }
        }
        None
    }

    /// The other module that a reference makes `from` depend on.
    fn target(&self, from: &[String], reference: &Reference) -> Option<Segments> {
        // On its own, the name of a module is a variable's, and `crate` or `super` is a visibility.
        if let [name] = &reference.path[..]
            && (name == "crate" || name == "super" || self.modules.contains_key(&child_of(from, name)))
        {
            return None;
        }
        let target = self.resolve(from, &reference.path)?;
        let is_own_reexport = reference.is_reexport && target.starts_with(from);
        (target != from && !is_own_reexport).then_some(target)
    }

    /// One graph for each module whose children refer to each other or to it.
    fn graphs(&self) -> BTreeMap<Segments, Graph> {
        let mut graphs: BTreeMap<Segments, Graph> = BTreeMap::new();
        for (from, module) in &self.modules {
            for reference in &module.references {
                let Some(to) = self.target(from, reference) else { continue };
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                let parent = &from[..shared];
                let node = |path: &[String]| match path.get(..=shared) {
                    Some(sibling) => sibling.join("::"),
                    None => self.modules[parent].file.clone(),
                };
                let arrows = graphs.entry(parent.to_vec()).or_default().entry(node(from)).or_default();
                let path = reference.path.join("::");
                arrows
                    .entry(node(&to))
                    .or_insert(format!("{}: {} names `{path}`", module.file, reference.item));
            }
        }
        graphs
    }

    /// Describes the shortest loop through each module that is in one.
    fn loops(&self) -> Vec<String> {
        let mut described = Vec::new();
        for graph in self.graphs().values() {
            let mut seen = BTreeSet::new();
            for nodes in graph.keys().filter_map(|start| shortest_loop(graph, start)) {
                if !seen.insert(BTreeSet::from_iter(nodes.clone())) {
                    continue;
                }
                let mut text = nodes.join(" -> ");
                for arrow in nodes.windows(2) {
                    text += &format!("\n    {}", graph[arrow[0]][arrow[1]]);
                }
                described.push(text);
            }
        }
        described
    }
}

/// The nodes on the way from `start` back to it, both ends included.
fn shortest_loop<'a>(graph: &'a Graph, start: &'a str) -> Option<Vec<&'a str>> {
    let mut reached = BTreeSet::new();
    let mut routes = VecDeque::from([vec![start]]);
    while let Some(route) = routes.pop_front() {
        let Some(arrows) = graph.get(route[route.len() - 1]) else { continue };
        for next in arrows.keys() {
            let longer = [&route[..], &[next.as_str()]].concat();
            if next == start {
                return Some(longer);
            }
            if reached.insert(next) {
                routes.push_back(longer);
            }
        }
    }
    None
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut report = String::new();
    for name in CRATES {
        let folder = repository().join(name).join("src");
        let root_file = if folder.join("lib.rs").exists() { "lib.rs" } else { "main.rs" };
        for found in Tree::read(&folder, root_file).loops() {
            report += &format!("\n{name}/src: {found}");
        }
    }
    assert!(report.is_empty(), "these modules import each other in a circle:{report}");
}

fn loops_in(files: &[(&str, &str)]) -> Vec<String> {
    let sandbox = Sandbox::default();
    for (file, source) in files {
        sandbox.write(&format!("src/{file}"), source);
    }
    Tree::read(&sandbox.path("src"), "lib.rs").loops()
}

#[test]
fn a_loop_is_found_through_imports_reexports_types_and_macros() {
    let found = loops_in(&[
        ("lib.rs", "mod a; mod b; mod c; pub use b::B;"),
        ("a/mod.rs", "mod inner; pub fn run() {}"),
        ("a/inner.rs", "use crate::{B as Renamed};"),
        ("b.rs", "pub struct B(Vec<super::c::C>);"),
        ("c.rs", "pub struct C; impl C { fn go() { assert!(crate::a::run()); } }"),
    ]);
    let expected = "a -> b -> c -> a
    a/inner.rs: a `use` names `crate::B`
    b.rs: `B` names `super::c::C`
    c.rs: `impl C` names `crate::a::run`";
    assert_eq!(found, [expected]);
}

#[test]
fn a_parent_may_reexport_a_child_that_uses_it_but_not_use_that_child() {
    let count_loops = |parent: &str| {
        let parent = format!("mod child; pub use child::Child; struct Shared; {parent}");
        let child = "use super::Shared; pub(super) struct Child;";
        loops_in(&[("lib.rs", "mod outer;"), ("outer/mod.rs", &parent), ("outer/child.rs", child)]).len()
    };
    assert_eq!(count_loops("fn variable(child: u8) -> u8 { child }"), 0);
    assert_eq!(count_loops("#[cfg(test)] mod tests { use super::child::Child; }"), 0);
    assert_eq!(count_loops("fn by_path() { child::Child; }"), 1);
    assert_eq!(count_loops("fn by_reexport(_: Child) {}"), 1);
    assert_eq!(count_loops("use child::MadeByAMacro;"), 1);
}
