"""A reproducer's calls come from the recording, and are passed on only if they are plain calls of operators."""

import ast
import re
from collections.abc import Mapping
from typing import Any

_VARIABLE = re.compile(r"v\d{1,4}|x|t|narrow|single|DEVICE|torch")
_OPERATOR = re.compile(r"torch\.ops\.aten\.(?!from_file|save|_print|__)\w+\.(?!__)\w+|float")
_CONSTANT = re.compile(r"torch\.(b?float\d+|u?int\d+|bool|strided|\w+_format|channels_last\w*)")
_PICKED = re.compile(r"\[t for t in (v\d+) if torch\.is_tensor\(t\)\]")  # one of an operator's several results


def is_harmless(excerpt: Mapping[str, Any]) -> bool:
    if not re.fullmatch(r"[a-z]{2,8}", excerpt["device"]) or not _CONSTANT.fullmatch(excerpt["narrow"] or "torch.bool"):
        return False
    for call in excerpt["code"]:
        statement = re.fullmatch(r"(?:v\d{1,4} =|return) ([ -~]{1,5000})", call["code"])
        try:
            if not statement or not _is_plain(ast.parse(_PICKED.sub(r"\1", statement[1]), mode="eval").body):
                return False
        except (SyntaxError, ValueError, RecursionError):
            return False
    return True


def _is_plain(node: ast.expr) -> bool:
    match node:
        case ast.Constant(value=str(text)):
            return bool(re.fullmatch(r"[\w,>.-]{0,24}", text)) and not re.search(r"\w\.\w", text)
        case ast.Constant():
            return True
        case ast.Name(id=name):
            return bool(_VARIABLE.fullmatch(name))
        case ast.Attribute():
            return bool(_CONSTANT.fullmatch(ast.unparse(node)))
        case ast.UnaryOp(operand=operand):
            return _is_plain(operand)
        case ast.List(elts=items):
            return all(map(_is_plain, items))
        case ast.Subscript(value=whole, slice=index):
            return _is_plain(whole) and _is_plain(index)
        case ast.Call(func=function, args=given, keywords=named):
            arguments = (*given, *(keyword.value for keyword in named))
            return bool(_OPERATOR.fullmatch(ast.unparse(function))) and all(map(_is_plain, arguments))
    return False
