"""How helper modules are named: `import _NAME` means the project's snippets/_NAME.py."""


def is_helper(module: str) -> bool:
    return module[:1] == "_" and module[:2] != "__" and module.isidentifier()


def helper_file(module: str) -> str:
    return f"snippets/{module}.py"
