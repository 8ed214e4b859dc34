"""The outline of a Python file: its top-level statements, and the global names that each uses.

A statement's digest ignores comments, docstrings, formatting, function annotations, imports, and
log and error messages, so that editing those changes no fingerprint.
"""

import ast
import hashlib
import json
import sys
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from simulflow.base.files import get_cache_directory, write_atomically
from simulflow.errors import SimulflowError

_LOGGER_NAMES = ("log", "logger", "logging", "warnings")
# Functions whose string arguments are messages.
_MESSAGE_FUNCTIONS = ("require", "track_progress", "Progress")
_DEFINITION_NODES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Statement(NamedTuple):
    digest: str
    used_names: tuple[str, ...]  # Dotted names.


class ModuleOutline(NamedTuple):
    statements: list[Statement]
    definitions: dict[str, list[Statement]]  # By bound name.
    side_effects: list[Statement]  # The statements that bind no name.
    imports: dict[str, list[str]]  # From a local name to the dotted paths imported under it.
    top_level_imports: list[str]  # The paths imported at module level, which may be modules.


@cache
def load_outline(file: Path) -> ModuleOutline:
    """Return the outline of `file`. It is cached on disk, since parsing would slow start-up."""
    source = file.read_bytes()
    cache_key = hashlib.sha256(_hash_parser() + source).hexdigest()
    cache_path = get_cache_directory() / "outlines" / cache_key
    try:
        rows, imports, top_level_imports = json.loads(cache_path.read_bytes())
    except (OSError, ValueError):
        rows, imports, top_level_imports = content = _parse_outline(source, file)
        # The cache directory may be read-only.
        with suppress(OSError), write_atomically(cache_path) as temporary_path:
            temporary_path.write_text(json.dumps(content))
    outline = ModuleOutline([], {}, [], imports, top_level_imports)
    for digest, used_names, bound_names in rows:
        outline.statements.append(statement := Statement(digest, tuple(used_names)))
        if not bound_names:
            outline.side_effects.append(statement)
        for name in bound_names:
            outline.definitions.setdefault(name, []).append(statement)
    return outline


@cache
def _hash_parser() -> bytes:
    """Return a digest of this file and Python's version, which invalidates cached outlines."""
    return hashlib.sha256(Path(__file__).read_bytes() + sys.version.encode()).digest()


def _parse_outline(source: bytes, file: Path) -> tuple[list[Any], dict[str, list[str]], list[str]]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise SimulflowError(f"cannot load {file}: {error}") from None
    extractor = _LogicExtractor()
    defined_names = {name for node in tree.body for name in _find_bound_names(node)}
    rows, top_level_imports = [], set()
    for node in tree.body:
        extractor.used_names, extractor.imported_modules = set(), set()
        stripped_node = extractor.visit(node)
        if not isinstance(node, _DEFINITION_NODES) and not _is_type_checking_block(node):
            top_level_imports |= extractor.imported_modules
        if stripped_node is None:
            continue
        # A decorator may register its function with another definition, as Numba's `overload` does.
        decorators = chain.from_iterable(map(ast.walk, getattr(node, "decorator_list", ())))
        decorator_names = {child.id for child in decorators if isinstance(child, ast.Name)}
        names = _find_bound_names(node) | defined_names & decorator_names
        digest = hashlib.sha256(ast.unparse(stripped_node).encode()).hexdigest()[:16]
        rows.append([digest, sorted(extractor.used_names), sorted(names)])
    imports = {name: sorted(paths) for name, paths in extractor.imports.items()}
    return rows, imports, sorted(top_level_imports)


def _is_type_checking_block(node: ast.stmt) -> bool:
    """Its imports never run, so the side effects of these modules do not count."""
    match node:
        case ast.If(test=ast.Name(id="TYPE_CHECKING"), orelse=[]):
            return True
    return False


def _find_bound_names(node: ast.stmt) -> set[str]:
    """Return the names that a top-level statement binds, which are none for a side effect."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {node.name}
        case ast.TypeAlias():
            return {node.name.id}
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()]), orelse=[]):
            return {"__main__"}
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            parts = [part for target in targets for part in ast.walk(target)]
            if not any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts):
                return {part.id for part in parts if isinstance(part, ast.Name)}
    return set()


def _find_local_names(node: ast.AST) -> set[str]:
    """Return the local names of a function, excluding those of nested scopes."""
    names = set()
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.arg):
            names.add(child.arg)
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            names.add(child.id)
        elif not isinstance(child, _DEFINITION_NODES | ast.Lambda | ast.comprehension):
            names |= _find_local_names(child)
    return names


class _LogicExtractor(ast.NodeTransformer):
    """Strips everything but logic from a tree, and records its imports and global names."""

    def __init__(self) -> None:
        self.imports: dict[str, set[str]] = {}
        self.imported_modules: set[str] = set()
        self.used_names: set[str] = set()

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            package = alias.name.partition(".")[0]
            path = alias.name if alias.asname else package
            self.imports.setdefault(alias.asname or package, set()).add(path)
            self.imported_modules.add(alias.name)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "." * node.level + (node.module or "")
        for alias in node.names:
            path = f"{module}.{alias.name}" if node.module else module + alias.name
            path = module if alias.name == "*" else path
            self.imports.setdefault(alias.asname or alias.name, set()).add(path)
            self.imported_modules |= {module, path}

    def visit_Name(self, node: ast.Name) -> ast.AST:
        self.used_names.add(node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        root = node.value
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name):
            return self.generic_visit(node)
        self.used_names.add(ast.unparse(node))
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """Strip annotations but record their names, as the function may call those classes."""
        outer_names, self.used_names = self.used_names, set()
        node.body = [statement for statement in map(self.visit, node.body) if statement]
        declarations = (child.names for child in ast.walk(node) if isinstance(child, ast.Global))
        local_names = _find_local_names(node).difference(self.imports, *declarations)
        names = {name for name in self.used_names if name.partition(".")[0] not in local_names}
        self.used_names = outer_names | names
        for part in (node.args, *node.decorator_list, *filter(None, [node.returns])):
            self.visit(part)
        node.returns = None
        return node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        self.generic_visit(node)
        node.annotation = None
        return node

    def visit_If(self, node: ast.If) -> ast.AST | None:
        self.generic_visit(node)
        is_import_guard = not (node.body or node.orelse) and isinstance(node.test, ast.Name)
        return None if is_import_guard else node

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        match node.value:
            case ast.Constant():
                return None
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name))) if name in _LOGGER_NAMES:
                if not any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)):
                    return None
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id in _MESSAGE_FUNCTIONS:
            if node.func.id == "require":
                del node.args[1:]
            node.args = [part for part in node.args if not _is_string_expression(part)]
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        if isinstance(node.exc, ast.Call):
            node.exc.args = [part for part in node.exc.args if not _is_string_expression(part)]
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        node.msg = None
        return self.generic_visit(node)


def _is_string_expression(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_string_expression(node.left) or _is_string_expression(node.right)
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)
