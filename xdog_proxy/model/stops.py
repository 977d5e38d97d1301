"""Stop sequences, enforced in the stream for upstreams that cannot, or do not say which hit."""

import re
from collections.abc import Iterable, Sequence

from xdog_proxy.model.chunks import Chunk, StopChunk, TextChunk, UsageChunk


class StopFilter:
    def __init__(self, sequences: Sequence[str]) -> None:
        self.hit = False
        self._sequences = sequences
        self._pattern = re.compile("|".join(map(re.escape, sorted(sequences, key=len))))
        self._held = ""

    def filter(self, chunks: Iterable[Chunk]) -> list[Chunk]:
        passed: list[Chunk] = []
        for chunk in chunks:
            if isinstance(chunk, UsageChunk):
                passed.append(chunk)
            elif self.hit:
                continue
            elif isinstance(chunk, TextChunk):
                passed += self._scan(self._held + chunk.text)
            else:
                passed += (TextChunk(self._held), chunk)
                self._held = ""
        return passed

    def _scan(self, text: str) -> list[Chunk]:
        if found := self._pattern.search(text):
            # The first to be complete wins, so that it does not matter where the chunks were cut.
            while sooner := self._pattern.search(text, 0, found.end() - 1):
                found = sooner
            self.hit = True
            return [TextChunk(text[: found.start()]), StopChunk("stop_sequence", found[0])]
        safe = min(self._start_of_partial(text, sequence) for sequence in self._sequences)
        self._held = text[safe:]
        return [TextChunk(text[:safe])]

    @staticmethod
    def _start_of_partial(text: str, sequence: str) -> int:
        start = max(len(text) - len(sequence), 0)
        while (start := text.find(sequence[0], start)) >= 0:
            if sequence.startswith(text[start:]):
                return start
            start += 1
        return len(text)
