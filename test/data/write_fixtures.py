"""Writes the binary files that the readers' tests use, with the libraries that users write them with.

    python test/data/write_fixtures.py    (needs numpy, pyarrow and pillow)
"""

import datetime
import decimal
import pathlib
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

ROOT = pathlib.Path(__file__).parent.parent / "fixtures" / "data" / "written"


def arrays(folder):
    for kind in ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]:
        values = np.arange(12).reshape(2, 2, 3) * 11 - (0 if kind[0] == "u" else 20)
        for name, order in [("little", "<"), ("big", ">")][: 1 if kind[1] == "1" else 2]:
            np.save(folder / f"{kind}-{name}.npy", values.astype(order + kind))
    np.save(folder / "bool.npy", np.array([True, False]))
    np.save(folder / "half.npy", np.array([2**-24, -0.5, 65504, np.nan], "f2"))
    np.save(folder / "fortran.npy", np.asfortranarray(np.arange(24, dtype="f4").reshape(2, 3, 4)))
    np.save(folder / "objects.npy", np.array([[1], [1, 2]], object))
    np.save(folder / "strings.npy", np.array(["a", "b"]))
    np.save(folder / "records.npy", np.zeros(2, [("a", "f4"), ("b", "f4")]))
    np.save(folder / "scalar.npy", np.float32(1))
    np.save(folder / "vast.npy", np.array([1, 2**53 + 1]))
    np.savez(folder / "archive.npz", x=np.ones(2))
    with open(folder / "version-2.npy", "wb") as file:
        np.lib.format.write_array(file, np.array([1.5, 2.5]), version=(2, 0))


def tables(folder):
    vector = pa.struct(
        [("type", pa.int8()), ("size", pa.int32()), ("indices", pa.list_(pa.int32())), ("values", pa.list_(pa.float64()))]
    )
    table = pa.table(
        {
            "id": pa.array([1, 2**53 + 1, -3], pa.int64()),
            "price": pa.array([decimal.Decimal("19.99"), None, decimal.Decimal("-0.30")], pa.decimal128(20, 2)),
            "weight": pa.array([0.5, 1.5, None], pa.float32()),
            "fresh": [True, False, True],
            "name": ["pear", "plum", "açaí"],
            "day": [datetime.date(2020, 2, 29), None, datetime.date(1969, 12, 31)],
            "clicks": pa.array([[1, 2], [3], [4, 5, 6]], pa.list_(pa.int64())),
            "features": pa.array(
                [
                    {"type": 0, "size": 3, "indices": [1], "values": [7.0]},
                    {"type": 1, "values": [1.0, 2.0, 3.0]},
                    {"type": 0, "size": 3, "indices": [], "values": []},
                ],
                vector,
            ),
        }
    )
    small = {"store_schema": False, "write_statistics": False}
    for codec in ["zstd", "snappy", "gzip"]:
        pq.write_table(table, folder / f"{codec}.parquet", compression=codec, row_group_size=2, flavor="spark", **small)

    counts = pa.table({"a": np.arange(40, dtype="f4"), "b": np.arange(40), "c": [None if i == 25 else i for i in range(40)]})
    pq.write_table(counts, folder / "pages.parquet", use_dictionary=["b"], data_page_size=30, write_batch_size=3, **small)

    sales = pa.table({"x": [1.0, 2.0, 3.0, 4.0], "year": [2021, 2020, 2020, 2020], "city": ["Oslo", None, "a/b: é", "Oslo"]})
    pq.write_to_dataset(sales, folder / "sales", ["year", "city"], basename_template="part-{i}.parquet", compression="zstd")

    # Runs of one value take next to no room, so this row group is past the limit in a few kilobytes.
    zeros = pa.array(np.zeros((2**20 + 1) * 128, "i1"))
    rows = pa.table({"x": pa.FixedSizeListArray.from_arrays(zeros, 128)})
    pq.write_table(rows, folder / "vast.parquet", row_group_size=2**21, max_rows_per_page=2**21, compression="zstd", **small)


def photos(folder):
    # 32 wide and 16 high: red and green above, blue and white below.
    colours = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]], "u1")
    flag = Image.fromarray(colours.repeat(8, 0).repeat(16, 1))
    fine = {"quality": 95, "subsampling": 0}
    flag.save(folder / "flag.png")
    flag.save(folder / "flag.jpg", **fine)
    flag.save(folder / "flag.webp", lossless=True)
    flag.save(folder / "progressive.jpg", progressive=True, **fine)
    flag.convert("CMYK").save(folder / "cmyk.jpg", **fine)
    flag.quantize(4).save(folder / "palette.png")
    flag.resize((8, 4)).save(folder / "flag.bmp")

    turns = Image.Transpose
    stored = [turns.FLIP_LEFT_RIGHT, turns.ROTATE_180, turns.FLIP_TOP_BOTTOM, turns.TRANSPOSE, turns.ROTATE_90, turns.TRANSVERSE, turns.ROTATE_270]
    for orientation, turn in enumerate(stored, 2):
        exif = Image.Exif()
        exif[0x0112] = orientation
        flag.transpose(turn).save(folder / f"orientation-{orientation}.jpg", exif=exif, **fine)

    # The white quarter is transparent black.
    clear = np.array(flag.convert("RGBA"))
    clear[8:, 16:] = 0
    Image.fromarray(clear).save(folder / "alpha.png")
    Image.fromarray(clear).quantize(4).save(folder / "palette-alpha.png")

    greys = np.array([[0, 64], [128, 255]], "u1").repeat(8, 0).repeat(16, 1)
    Image.fromarray(greys).save(folder / "grey.png")
    Image.fromarray(greys).save(folder / "grey.jpg", quality=95)
    Image.fromarray(greys.astype("u2") * 257).save(folder / "grey-16.png")
    Image.fromarray(np.dstack([np.where(greys == 255, 0, greys), np.where(greys == 255, 0, 255)]).astype("u1")).save(folder / "grey-alpha.png")

    # Stripes one pixel wide, which a resize that only samples would not turn into grey.
    Image.fromarray(np.tile(np.array([0, 255], "u1"), (99, 50))[:, :99]).save(folder / "stripes.png")
    noise = np.random.default_rng(1).integers(0, 256, (48, 48, 3), "u1")
    Image.fromarray(noise).save(folder / "noise.jpg")
    Image.new("1", (2**14, 2**13 + 1)).save(folder / "vast.png", optimize=True)


shutil.rmtree(ROOT, ignore_errors=True)
for write in [arrays, tables, photos]:
    (ROOT / write.__name__).mkdir(parents=True)
    write(ROOT / write.__name__)
