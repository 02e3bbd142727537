"""Reads and writes GGUF files and checkpoints in Python, to check hearth's and to damage them."""

import json
import math
import shutil
import struct
from dataclasses import dataclass

import numpy as np
from support import GOLDEN

F32, F16, Q4_0, Q8_0, BF16 = 0, 1, 2, 8, 30
BLOCKS = {F32: (1, 4), F16: (1, 2), Q4_0: (32, 18), Q8_0: (32, 34), BF16: (1, 2)}
U32, FLOAT, STRING, ARRAY = 4, 6, 8, 9
SCALARS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}


@dataclass
class Tensor:
    shape: tuple  # contiguous dimension first
    type: int
    data: bytes

    def values(self):
        if self.type in (F32, F16):
            return np.frombuffer(self.data, "<f4" if self.type == F32 else "<f2").astype("f4")
        if self.type == BF16:
            return (np.frombuffer(self.data, "<u2").astype("u4") << 16).view("f4")
        blocks = np.frombuffer(self.data, "u1").reshape(-1, BLOCKS[self.type][1])
        scales, codes = blocks[:, :2].copy().view("<f2").astype("f4"), blocks[:, 2:]
        if self.type == Q4_0:
            codes = np.hstack([codes & 15, codes >> 4]) - 8
        return (scales * codes.view("i1")).ravel()


class Gguf:
    """`keys` maps a name to its value, a list for an array; `kinds` to the type of its items."""

    def __init__(self, path):
        self.blob, self.at, self.keys, self.kinds = path.read_bytes(), 8, {}, {}
        n_tensors, n_keys = self._take("QQ")
        for _ in range(n_keys):
            key, kind = self._item(STRING), self._item(U32)
            if kind == ARRAY:
                kind, count = self._take("IQ")
                self.keys[key] = [self._item(kind) for _ in range(count)]
            else:
                self.keys[key] = self._item(kind)
            self.kinds[key] = kind
        table = [
            (self._item(STRING), self._take(f"{self._item(U32)}Q"), *self._take("IQ"))
            for _ in range(n_tensors)
        ]
        self.header_bytes, self.tensors = self.at, {}
        for name, shape, kind, offset in table:
            start = self.at + -self.at % 32 + offset
            size = math.prod(shape) // BLOCKS[kind][0] * BLOCKS[kind][1]
            self.tensors[name] = Tensor(shape, kind, self.blob[start : start + size])

    def _take(self, layout):
        values = struct.unpack_from("<" + layout, self.blob, self.at)
        self.at += struct.calcsize("<" + layout)
        return values

    def _item(self, kind):
        if kind == STRING:
            return self._take(f"{self._take('Q')[0]}s")[0].decode()
        return self._take(SCALARS[kind])[0]

    def save(self, path):
        def item(kind, value):
            if kind == STRING:
                return struct.pack("<Q", len(value.encode())) + value.encode()
            return struct.pack("<" + SCALARS[kind], value)

        head = bytearray(b"GGUF" + struct.pack("<IQQ", 3, len(self.tensors), len(self.keys)))
        for key, value in self.keys.items():
            kind = self.kinds.get(key, STRING if isinstance(value, str) else U32)
            head += item(STRING, key)
            if isinstance(value, list):
                head += struct.pack("<IIQ", ARRAY, kind, len(value))
                head += b"".join(item(kind, v) for v in value)
            else:
                head += item(U32, kind) + item(kind, value)
        body = bytearray()
        for name, t in self.tensors.items():
            head += item(STRING, name)
            head += struct.pack(f"<I{len(t.shape)}QIQ", len(t.shape), *t.shape, t.type, len(body))
            body += t.data + bytes(-len(t.data) % 32)
        path.write_bytes(head + bytes(-len(head) % 32) + body)
        return path


def read_safetensors(path):
    """{name: (dtype, shape, bytes)}"""
    blob = path.read_bytes()
    start = 8 + int.from_bytes(blob[:8], "little")
    header = json.loads(blob[8:start])
    header.pop("__metadata__", None)
    data = blob[start:]
    return {k: (t["dtype"], t["shape"], data[slice(*t["data_offsets"])]) for k, t in header.items()}


def write_safetensors(path, tensors):
    header, at = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [at, at + len(data)]}
        at += len(data)
    text = json.dumps(header).encode()
    body = b"".join(data for _, _, data in tensors.values())
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)


class Checkpoint:
    """A copy of a golden checkpoint, to change."""

    def __init__(self, folder, case="qwen35moe-tiny"):
        self.folder = shutil.copytree(GOLDEN / case / "hf", folder, copy_function=shutil.copyfile)
        self.folder.chmod(0o755)
        self.weights = folder / "model.safetensors"
        self.tensors = read_safetensors(self.weights)

    def read(self, name):
        path = self.folder / name
        return json.loads(path.read_text()) if path.exists() else {}

    def update(self, name, **settings):
        (self.folder / name).write_text(json.dumps(self.read(name) | settings, indent=1))

    def save(self):
        write_safetensors(self.weights, self.tensors)

    def save_shards(self, count):
        self.weights.unlink()
        files = [f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
        where = {name: files[i % count] for i, name in enumerate(self.tensors)}
        for file in files:
            shard = {name: t for name, t in self.tensors.items() if where[name] == file}
            write_safetensors(self.folder / file, shard)
        self.update("model.safetensors.index.json", weight_map=where)
