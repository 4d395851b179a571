"""The checksum of an array's bytes: XXH3, chained over blocks so that an append can resume it."""

from xxhash import xxh3_64, xxh3_64_intdigest

BLOCK = 1 << 20


class Checksum:
    """Each block is hashed with the hash of the block before it as the seed. The last block is partial, or empty."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed  # of the last block
        self._last_block = xxh3_64(seed=seed)
        self._filled = 0

    def update(self, data: memoryview) -> None:
        while self._filled + len(data) >= BLOCK:
            room = BLOCK - self._filled
            if self._filled:
                self._last_block.update(data[:room])
                self.seed = self._last_block.intdigest()
            else:
                self.seed = xxh3_64_intdigest(data[:room], self.seed)
            self._last_block, self._filled, data = xxh3_64(seed=self.seed), 0, data[room:]
        self._last_block.update(data)
        self._filled += len(data)

    @property
    def value(self) -> int:
        return self._last_block.intdigest()
