"""Seeded text that costs what real text costs: it needs escapes, and is not all ASCII."""

import base64
import random
import struct

_PROSE = (
    "the request goes to a server and its reply comes back in order so that every reader can "
    "check which file changed before running tests again with one small fix for this function"
)
_CJK = "请求 服务器 文件 测试 修改 函数 结果 错误 ， 。 を 確認 します の 파일 확인"
_WORDS = {"latin": [f" {word}" for word in _PROSE.split()], "cjk": _CJK.split()}
_ODDITIES = [".", ",", ".\n\n", ' "', '"', " `", "\n-", "\\n", " café", " —", " →", " ✅", " 🎉"]
_CODE_LINES = [
    "def {0}_{1}(self, {2}: str) -> list[str]:",
    '    {0} = self.{1}.get("{2}", [])',
    "    if not {0} or {1} is None:",
    '        raise ValueError(f"no {0} in {{{1}!r}}\\n")',
    "    # Keep {0} next to {1}, as {2} expects.",
    "    return [{0}.strip() for {0} in {1}]",
    "",
]
PNG_PREFIX = b"iVBORw0KGgo"


def tokens(count: int, script: str = "latin", seed: int = 0) -> list[str]:
    """Fragments of the size that a model streams."""
    rng = random.Random(seed)
    words = _WORDS[script]
    return [rng.choice(_ODDITIES if n % 9 == 4 else words) for n in range(count)]


def prose(words: int, script: str = "latin", seed: int = 0) -> str:
    return "".join(tokens(words, script, seed)).strip()


def listing(size: int, script: str, seed: int) -> str:
    """About `size` bytes of a source file, numbered as an agent's read tool returns it."""
    rng = random.Random(seed)
    words = [word.strip() for word in _WORDS[script]]
    lines = [f"# {prose(12, script, seed)}"]
    while size > 0:
        code = rng.choice(_CODE_LINES).format(*rng.choices(words, k=3))
        lines.append(f"{len(lines):6}\t{code}")
        size -= len(lines[-1].encode()) + 1
    return "\n".join(lines)


def png(encoded_size: int, seed: int) -> str:
    """A PNG header and incompressible bytes, in base64."""
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1280, 800)
    return base64.b64encode(header + random.Random(seed).randbytes(encoded_size * 3 // 4)).decode()
