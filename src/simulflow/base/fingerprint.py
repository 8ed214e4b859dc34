"""Fingerprints: digests of the logic of a script, a module or a single definition.

A fingerprint covers the code and every definition that it uses transitively, in this package or
in a user's files. Snakemake reruns a job when its fingerprint changes, and compiled kernels are
cached by theirs.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from simulflow.base.outline import ModuleOutline, Statement, load_outline
from simulflow.base.plugins import get_plugin_file, is_plugin
from simulflow.errors import require

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_PACKAGE_ROOT = _PACKAGE_DIRECTORY.parent


@dataclass(frozen=True)
class _Module:
    file: Path
    root: Path  # The directory against which its absolute imports resolve.

    @property
    def outline(self) -> ModuleOutline:
        return load_outline(self.file)

    @cache  # noqa: B019
    def resolve_import(self, name: str) -> "_Module | None":
        """Return the module that `import name` loads in this one, or None if it is a library's."""
        if level := len(name) - len(name.lstrip(".")):
            return _find_module_in(self.file.parents[level - 1], name[level:], self.root)
        package = name.partition(".")[0]
        if package == _PACKAGE_DIRECTORY.name:
            return _find_module_in(_PACKAGE_ROOT, name, _PACKAGE_ROOT)
        is_installed = self.root == _PACKAGE_ROOT or self.root.name.endswith("-packages")
        if is_installed and package != self.file.relative_to(self.root).parts[0]:
            return None
        return _find_module_in(self.root, name, self.root)


_ModuleStatement = tuple[_Module, Statement]


@dataclass(frozen=True)
class CodeAnalysis:
    digest: str
    libraries: frozenset[str]  # The top-level names of the imported libraries that the code uses.
    user_files: tuple[str, ...]  # The modules outside this package that the digest covers.


def compute_fingerprint(*sources: str | Path, excluded: tuple[str, ...] = ()) -> str:
    """Return the digest of `analyse_code`."""
    return analyse_code(*sources, excluded=excluded).digest


@cache
def analyse_code(*sources: str | Path, excluded: tuple[str, ...] = ()) -> CodeAnalysis:
    """Follow the names that `sources` use, without importing anything.

    Args:
        sources: Each is a script's path, a module's name, `file.py:name` or `module:name`.
        excluded: Definitions to omit, together with the code that only they use.

    Returns:
        The digest of the reachable code, and the libraries and user files that it uses.
    """
    excluded_statements = {entry for source in excluded for entry in _resolve_source(source)}
    visited: set[_ModuleStatement] = set()
    pending = [entry for source in sources for entry in _resolve_source(source)]
    imported: set[_Module] = set()
    digests, libraries = set(), set[str]()
    while pending:
        if (entry := pending.pop()) in visited:
            continue
        visited.add(entry)
        module, statement = entry
        pending += _iter_side_effects(module, imported)
        parts = [statement.digest]
        for name in statement.used_names:
            for target in _resolve_name(module, name):
                if isinstance(target, str):
                    parts.append(target)
                    libraries.add(target.partition(".")[0])
                elif target not in excluded_statements:
                    parts.append(target[1].digest)
                    pending.append(target)
        digests.add(" ".join(parts))
    user_modules = [
        module
        for module in imported
        if _PACKAGE_DIRECTORY not in module.file.parents and module.file not in sources
    ]
    for module in user_modules:
        # An installed package counts as a library too, so that its version covers its data files.
        if module.root.name.endswith("-packages"):
            libraries.add(module.file.relative_to(module.root).parts[0].removesuffix(".py"))
    digest = hashlib.sha256("\n".join(sorted(digests)).encode()).hexdigest()[:12]
    user_files = tuple(sorted({str(module.file) for module in user_modules}))
    return CodeAnalysis(digest, frozenset(libraries), user_files)


def _resolve_source(source: str | Path) -> list[_ModuleStatement]:
    if isinstance(source, Path):
        return _list_statements(_Module(source, source.parent))
    origin, _, name = source.rpartition(":") if is_plugin(source) else (source, "", "")
    module = None
    if file := get_plugin_file(source):
        require(file.is_file(), f"cannot load {source}: there is no file {file}")
        module = _Module(file.resolve(), file.resolve().parent)
    if not (module := module or _find_named_module(origin)):
        return []
    definitions = [target for target in _resolve_name(module, name) if not isinstance(target, str)]
    return definitions or _list_statements(module)


def _find_named_module(name: str) -> _Module | None:
    """Locate module `name` without importing it. Return None if it has no source file."""
    package, roots = name.partition(".")[0], [Path().absolute()]
    if package == _PACKAGE_DIRECTORY.name:
        roots = [_PACKAGE_ROOT]
    elif spec := find_spec(package):
        locations = spec.submodule_search_locations or [spec.origin or ""]
        roots = [Path(location).parent for location in locations]
    return next(filter(None, (_find_module_in(root, name, root) for root in roots)), None)


@cache
def _find_module_in(directory: Path, name: str, root: Path) -> _Module | None:
    path = directory.joinpath(*name.split("."))
    for file in (path / "__init__.py", Path(f"{path}.py")):
        if file.is_file():
            return _Module(file, root)
    return None


def _list_statements(module: _Module) -> list[_ModuleStatement]:
    return [(module, statement) for statement in module.outline.statements]


def _iter_side_effects(module: _Module, imported: set[_Module]) -> Iterator[_ModuleStatement]:
    """Yield the non-definition statements that importing `module` executes, transitively.

    Modules in `imported` are skipped, and the visited ones are added to it.
    """
    pending = [module]
    while pending:
        if (module := pending.pop()) not in imported:
            imported.add(module)
            yield from ((module, statement) for statement in module.outline.side_effects)
            pending += _list_imported_modules(module)


@cache
def _list_imported_modules(module: _Module) -> list[_Module]:
    """Return the modules that importing `module` also imports, including its parent package."""
    package = ".." if module.file.name == "__init__.py" else "."
    names = list(module.outline.top_level_imports)
    if module.file.parents[len(package) - 1] != module.root:
        names.append(package)
    return list(filter(None, map(module.resolve_import, names)))


@cache
def _resolve_name(
    module: _Module, name: str, visited: tuple[_Module, ...] = ()
) -> list[_ModuleStatement | str]:
    """Return the definitions to which the dotted `name` may refer in `module`.

    A library's definition is returned as its dotted path. `visited` breaks import cycles.
    """
    head, dot, rest = name.partition(".")
    outline, targets = module.outline, list[_ModuleStatement | str]()
    targets += [(module, statement) for statement in outline.definitions.get(head, ())]
    for star_module in filter(None, map(module.resolve_import, outline.imports.get("*", ()))):
        if star_module not in visited:
            targets += _resolve_name(star_module, name, (*visited, module))
    for path in (path + dot + rest for path in outline.imports.get(head, ())):
        owner, attribute = _split_import_path(module, path)
        if not owner:
            targets.append(path)
        elif not attribute:
            targets += _list_statements(owner)
        elif owner not in visited:
            targets += _resolve_name(owner, attribute, (*visited, module))
    return targets


def _split_import_path(module: _Module, path: str) -> tuple[_Module | None, str]:
    """Split `path` into its longest prefix that is a module, and the remaining attribute path."""
    parts = path.lstrip(".").split(".")
    dots = path.removesuffix(".".join(parts))
    for length in range(len(parts), -1 if dots else 0, -1):
        if owner := module.resolve_import(dots + ".".join(parts[:length])):
            rest = parts[length:]
            # After `from .lag import lag`, `package.lag.x` is an attribute of the imported object.
            # The module `lag` does not define `x`, so the whole module is covered instead.
            names = {*owner.outline.definitions, *owner.outline.imports}
            return owner, ".".join(rest) if rest and {rest[0], "*"} & names else ""
    return None, ""
