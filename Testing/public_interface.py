"""What the docstrings and signatures of the public interface lack: `python Testing/public_interface.py`.

The interface is what the reference prints. Every function, class and method names all its parameters, says what it
returns and has real types. Functions and classes have an example, and so do methods that no other example calls.
"""

import inspect
import re
import sys
from dataclasses import fields, is_dataclass
from functools import cached_property
from importlib import import_module
from unittest.mock import MagicMock

MODULES = ("gpmm", "gpmm.io", "gpmm.io.dicom_rt", "gpmm.kernels", "gpmm.scene", "gpmm.transforms")
PARTS = {
    "gpmm.geometry.metadata": ("value_kind", "set_value_kind"),
    "gpmm.io.statismo": ("write_statismo",),
    "gpmm.registration.alignment": ("align", "pose_from_landmarks", "landmarks_mirrored"),
}
SECTION = re.compile(r"^(\w+)\n-{3,}\n", re.MULTILINE)


def exports():
    """Each public function and class, by its dotted name."""
    chosen = {module: import_module(module).__all__ for module in MODULES} | PARTS
    for module, names in chosen.items():
        for name in names:
            value = getattr(import_module(module), name)
            is_code = inspect.isclass(value) or (callable(value) and inspect.isfunction(inspect.unwrap(value)))
            if is_code and value.__module__.startswith("gpmm."):
                yield f"{module}.{name}", value


def sections(docstring):
    """The text under each heading."""
    _, *parts = SECTION.split(inspect.cleandoc(docstring or ""))
    return dict(zip(parts[::2], parts[1::2]))


def described(*texts):
    """The names that head the entries of some sections, such as `fixed, moving : Image`."""
    heads = [line.partition(":")[0] for text in texts for line in text.splitlines() if not line.startswith(" ")]
    return set(re.findall(r"\w+", " ".join(heads)))


def is_vague(annotation):
    """Whether a type is missing, or has `Any` of ours in it. numpy's own aliases are made of it."""
    text = annotation if isinstance(annotation, str) else re.sub(r"numpy\.\S+", "", str(annotation))
    return annotation is inspect.Parameter.empty or bool(re.search(r"\bAny\b", text))


def function_faults(function, has_example):
    if not function.__doc__:
        yield "has no docstring"
        return
    signature, parts = inspect.signature(function), sections(function.__doc__)
    types = {name: value.annotation for name, value in signature.parameters.items() if name not in ("self", "cls")}
    if missing := [name for name in types if name not in described(parts.get("Parameters", ""))]:
        yield f"lacks Parameters for {', '.join(missing)}"
    if signature.return_annotation not in (None, "None") and not parts.keys() & {"Returns", "Yields"}:
        yield "lacks Returns"
    if not has_example and ">>>" not in parts.get("Examples", ""):
        yield "lacks Examples"
    if function.__name__ != "summary":  # That is the content of a JSON file, which no other type describes.
        types["its result"] = signature.return_annotation
    if vague := [name for name, annotation in types.items() if is_vague(annotation)]:
        yield f"has no real type for {', '.join(vague)}"


def class_faults(kind):
    parts = sections(kind.__doc__)
    types = {}
    if is_dataclass(kind):
        types = {field.name: field.type for field in fields(kind) if not field.name.startswith("_")}
    elif "__init__" in vars(kind):
        types = {name: value.annotation for name, value in inspect.signature(kind).parameters.items()}
    inherited = [sections(base.__doc__) for base in kind.__mro__]
    names = described(*(each.get(heading, "") for each in inherited for heading in ("Parameters", "Attributes")))
    if missing := [name for name in types if name not in names]:
        yield f"lacks Parameters or Attributes for {', '.join(missing)}"
    if ">>>" not in parts.get("Examples", ""):
        yield "lacks Examples"
    if vague := [name for name, annotation in types.items() if is_vague(annotation)]:
        yield f"has no real type for {', '.join(vague)}"


def property_faults(getter):
    if not getter.__doc__:
        yield "has no docstring"
    if is_vague(inspect.signature(getter).return_annotation):
        yield "has no real type"


def members(kind):
    """The public methods and property getters that a class and its bases state, without undocumented overrides."""
    for base in kind.__mro__:
        if not base.__module__.startswith("gpmm."):
            continue
        for name, member in vars(base).items():
            is_property = isinstance(member, property | cached_property)
            function = getattr(member, "fget", None) or getattr(member, "func", None) or getattr(base, name, None)
            is_override = any(hasattr(parent, name) for parent in base.__mro__[1:])
            if not name.startswith("_") and inspect.isroutine(function) and (function.__doc__ or not is_override):
                yield f"{base.__module__}.{base.__name__}.{name}", function, is_property


def faults():
    """Every fault as a line that starts with the place of the definition."""
    public = [value for _, value in exports()]
    methods = {name: rest for kind in public if inspect.isclass(kind) for name, *rest in members(kind)}
    lines = set()
    for value in public:
        lacks = class_faults(value) if inspect.isclass(value) else function_faults(value, has_example=False)
        lines |= {f"{value.__module__}.{value.__name__} {fault}" for fault in lacks}
    documented = [*public, *(function for function, _ in methods.values())]
    examples = "".join(sections(value.__doc__).get("Examples", "") for value in documented)
    for name, (function, is_property) in methods.items():
        is_shown = f".{function.__name__}(" in examples
        lacks = property_faults(function) if is_property else function_faults(function, is_shown)
        lines |= {f"{name} {fault}" for fault in lacks}
    return sorted(lines)


if __name__ == "__main__":
    sys.modules.update({name: MagicMock() for name in ("slicer", "slicer.i18n", "qt", "ctk")})  # Only Slicer has these.
    for line in faults():
        print(line)
