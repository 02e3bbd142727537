"""Pictures for the tests, as files of every kind."""

import base64
import io
import re
import struct
import zlib

import numpy as np
from model_files import Gguf
from PIL import Image
from support import GOLDEN

VISION = GOLDEN / "qwen4exp-vision"


def drawing(width=61, height=43, seed=0):
    """RGBA with gradients, hard edges and noise."""
    y, x = np.mgrid[:height, :width]
    noise = np.random.default_rng(seed).integers(256, size=(height, width))
    planes = [x * 255 // width, (x // 5 + y // 7) % 2 * 255, noise, y * 300 // height]
    return Image.fromarray(np.stack(planes, axis=-1).clip(0, 255).astype(np.uint8))


def saved(picture, form="PNG", **options):
    picture.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def raw_png(width, height, rows, depth=8, colour=2, interlaced=False):
    """For what Pillow cannot write."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    chunks = [(b"IHDR", header), (b"IDAT", data), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


def exif(orientation, order=">"):
    entries = [(0x0100, 3, 1, 5, 0), (0x0112, 3, 1, orientation, 0)]
    start = (b"MM" if order == ">" else b"II") + struct.pack(order + "HIH", 42, 8, len(entries))
    directory = b"".join(struct.pack(order + "HHIHH", *entry) for entry in entries)
    return b"Exif\0\0" + start + directory + bytes(4)


def files():
    """By name."""
    rgba = drawing()
    rgb, pixels = rgba.convert("RGB"), np.array(rgba)
    frames = {"save_all": True, "append_images": [drawing(seed=1).convert("RGB")]}
    adam7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4)]
    adam7 += [(1, 0, 2, 2), (0, 1, 1, 2)]
    passes = [row for x, y, dx, dy in adam7 for row in pixels[y::dy, x::dx]]
    plain = saved(rgb)
    made = {f"png {mode}": saved(rgba.convert(mode)) for mode in ("1", "L", "LA", "RGB", "RGBA")}
    made |= {f"jpeg {mode}": saved(rgb.convert(mode), "JPEG") for mode in ("L", "RGB", "CMYK")}
    made |= {f"jpeg turned {n}": saved(rgb, "JPEG", exif=exif(n, "<>"[n % 2])) for n in range(10)}
    return made | {
        "png palette": saved(rgb.quantize(11)),
        "png palette with alpha": saved(rgba.quantize(200)),
        "png with a clear colour": saved(rgb, transparency=rgb.getpixel((0, 0))),
        "png 16 bits": raw_png(*rgba.size, (pixels * np.uint16(256) + 200).astype(">u2"), 16, 6),
        "png interlaced": raw_png(*rgba.size, passes, colour=6, interlaced=True),
        "png with gamma": plain[:33] + png_chunk(b"gAMA", struct.pack(">I", 100000)) + plain[33:],
        "png without its end": plain[:-12],
        "png animated": saved(rgb, **frames),
        "png turned": saved(rgba, exif=exif(6)),
        "png turned afterwards": plain[:-12] + png_chunk(b"eXIf", exif(8)[6:]) + plain[-12:],
        "jpeg progressive": saved(rgb, "JPEG", progressive=True),
        "jpeg 4:4:4": saved(rgb, "JPEG", subsampling=0),
        "webp lossy": saved(rgb, "WEBP"),
        "webp lossy with alpha": saved(rgba, "WEBP"),
        "webp lossless": saved(rgba, "WEBP", lossless=True),
        "webp animated": saved(rgb, "WEBP", **frames),
        "webp turned": saved(rgb, "WEBP", exif=exif(5)),
        "gif": saved(rgb, "GIF", interlace=False, comment=b"x" * 300),
        "gif interlaced": saved(rgb, "GIF", interlace=True),
        "gif with a clear colour": saved(rgb.quantize(16), "GIF", transparency=3),
        "gif animated": saved(rgb, "GIF", **frames),
    }


def encoded(data):
    return base64.b64encode(data).decode()


def data_url(data):
    return "data:image/png;base64," + encoded(data)


def quick_tower(path):
    """The golden tower, cut to the width of serving.quick_model."""
    tower = Gguf(VISION / "mmproj.gguf")
    tower.keys["clip.vision.projection_dim"] = 64
    for t in (tower.tensors["mm.2.weight"], tower.tensors["mm.2.bias"]):
        t.shape, t.data = (*t.shape[:-1], 64), t.data[: len(t.data) // 2]
    return tower.save(path)


def with_pads_counted(prompt):
    """With the count of each picture's tokens in their place, as in [15]."""
    return re.sub(r"(<\|image_pad\|>)+", lambda run: f"[{len(run[0]) // len(run[1])}]", prompt)


def add_tower(checkpoint):
    """Puts the golden tower in a checkpoint of qwen4exp-tiny."""
    tower = Gguf(VISION / "mmproj.gguf")
    names = {"v.blk": "blocks", "ln": "norm", "attn_qkv": "attn.qkv", "attn_out": "attn.proj"}
    names |= {"ffn_up": "mlp.linear_fc1", "ffn_down": "mlp.linear_fc2"}
    names |= {
        "v.post_norm": "merger.norm",
        "mm.0": "merger.linear_fc1",
        "mm.2": "merger.linear_fc2",
    }
    names |= {"v.position_embd": "pos_embed", "v.patch_embd": "patch_embed.proj"}
    arrays = {name: t.values().reshape(t.shape[::-1]) for name, t in tower.tensors.items()}
    frames = [arrays["v.patch_embd.weight"], arrays.pop("v.patch_embd.weight.1")]
    for name, array in (arrays | {"v.patch_embd.weight": np.stack(frames, axis=2)}).items():
        for ours, theirs in names.items():
            name = name.replace(ours, theirs)
        checkpoint.tensors["model.visual." + name] = ("F32", array.shape, array.tobytes())
    checkpoint.save()
    sizes = {"depth": 2, "hidden_size": 144, "num_heads": 2, "out_hidden_size": 128}
    sizes |= {"patch_size": 16, "spatial_merge_size": 2, "num_position_embeddings": 49}
    sizes["intermediate_size"] = tower.keys["clip.vision.feed_forward_length"]
    checkpoint.update("config.json", vision_config=sizes)
    colours = {key: tower.keys["clip.vision." + key] for key in ("image_mean", "image_std")}
    checkpoint.update("preprocessor_config.json", **colours)
    return checkpoint
