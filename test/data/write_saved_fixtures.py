"""Writes workbooks, archives, TIFFs and Parquet files as the tools that people use save them.

    python test/data/write_saved_fixtures.py    (needs openpyxl, pyarrow, tifffile, xlsxwriter and zstandard)
"""

import datetime
import pathlib
import shutil
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile
import xlsxwriter
import zstandard

ROOT = pathlib.Path(__file__).parent.parent / "fixtures" / "data" / "saved"
TABLE = "x,y\n" + "".join(f"{row * 37 % 101},{'yes' if row * 37 % 101 > 50 else 'no'}\n" for row in range(60))


def workbooks(folder):
    for name, options in [("kinds", {}), ("kinds-1904", {"date_1904": True})]:
        with xlsxwriter.Workbook(folder / f"{name}.xlsx", options) as book:
            book.add_worksheet("Empty").write_blank("B2", None, book.add_format({"bold": True}))
            sheet = book.add_worksheet("Stock")
            day, moment, red = (book.add_format({"num_format": form}) for form in ["d/m/yy", "d/m/yy hh:mm", "[Red]0.00"])
            sheet.write("A1", "Stock in March")
            sheet.write_row("A3", ["name", "price", "fresh", "day", "ratio"])
            sheet.write_row("A4", ["açaí & <pear>", 0.1, True])
            sheet.write("D4", datetime.date(2020, 2, 29), day)
            sheet.write_formula("E4", "=1/B4", None, 10)
            sheet.write("A5", "007")
            sheet.write("B5", -2.5, red)
            sheet.write("C5", False)
            sheet.write("D5", datetime.datetime(2021, 3, 4, 5, 6, 7), moment)
            sheet.write_formula("E5", "=1/0", None, "#DIV/0!")
            sheet.write_rich_string("A7", "red ", book.add_format({"bold": True}), "plum")
            sheet.write_blank("A9", None, red)
            chart = book.add_chart({"type": "line"})
            chart.add_series({"values": "=Stock!$B$4:$B$5"})
            book.add_chartsheet("Chart").set_chart(chart)

    def save(name, **sheets):
        book = openpyxl.Workbook(write_only=True)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(folder / name)

    save("sheets.xlsx", Train=[["x"], [1], [2]], Test=[["x"], [3]])
    save("headless.xlsx", Rows=[["pear"], ["plum", 1, 2], [], ["fig", 3, 4]])
    save("wide.xlsx", Rows=[[None] * 16383 + [1]] + [[1]] * 2100)
    save("table.xlsx", Rows=[[int(cell) if cell.isdigit() else cell for cell in line.split(",")] for line in TABLE.split()])


def archives(folder):
    def save(name, entries, method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(folder / name, "w", method) as archive:
            for entry, content in entries.items():
                archive.writestr(entry, content)

    (folder / "table.csv").write_text(TABLE, newline="\n")
    save("table.zip", {"data/": "", "data/table.csv": TABLE, "data/.DS_Store": "x", "__MACOSX/data/._table.csv": "x"})
    save("stored.csv.zip", {"table.csv": TABLE}, zipfile.ZIP_STORED)
    save("bzip2.zip", {"table.csv": TABLE}, zipfile.ZIP_BZIP2)
    save("two.zip", {"train.csv": TABLE, "test.csv": TABLE})
    save("none.zip", {"data/": ""})
    save("workbook.zip", {"table.xlsx": (ROOT / "workbooks" / "table.xlsx").read_bytes()})
    long = "".join(f"{row % 1000}\n" for row in range(600_000))
    save("long.zip", {"long.txt": long})

    compressor = zstandard.ZstdCompressor(write_checksum=True)
    (folder / "table.csv.zst").write_bytes(compressor.compress(TABLE.encode()))
    with zstandard.open(folder / "long.zst", "wb", compressor) as file:
        file.write(long.encode())
    with zstandard.open(folder / "zeros.zst", "wb", compressor) as file:
        file.write(bytes(2**26))


def tables(folder):
    small = {"store_schema": False, "write_statistics": False, "compression": "none"}
    numbers = pa.table({"x": np.arange(1000, 1008, dtype="i4"), "word": ["pear", "plum"] * 4})
    for version in ["1.0", "2.0"]:
        pq.write_table(
            numbers,
            folder / f"checksums-{version[0]}.parquet",
            write_page_checksum=True,
            data_page_version=version,
            use_dictionary=["word"],
            row_group_size=4,
            **small,
        )
    values = [b"\xff\x01", b"ok", None]
    columns = {"id": values, "fixed": pa.array(values, pa.binary(2)), "list": [[value] for value in values], "x": [1, 2, 3]}
    pq.write_table(pa.table(columns), folder / "bytes.parquet", **small)


def tiffs(folder):
    ramp = np.array([[0, 1, 2, 3]]) / 3
    rgb = np.dstack([ramp] * 3)

    def save(name, values, kind, **options):
        tifffile.imwrite(folder / f"{name}.tif", values.astype(kind), metadata=None, **options)

    def largest(value, count=1):
        return {"extratags": [(281, "H", count, (value,) * count)]}

    def with_band(values, band):
        return np.dstack([values, np.full(ramp.shape, band)])

    save("grey-8", ramp * 255, "u1")
    save("grey-16", ramp * 65535, "u2")
    save("rgb-16", rgb * 65535, "u2", photometric="rgb")
    save("grey-12", ramp * 4095, "u2", **largest(4095))
    save("grey-12-big", ramp * 4095, "u2", bigtiff=True, byteorder=">", **largest(4095))
    save("rgb-12", rgb * 4095, "u2", photometric="rgb", **largest(4095, 3))
    save("dim-16", ramp * 13107, "u2", **largest(13107))
    save("alpha", with_band(rgb * 255, 255), "u1", photometric="rgb", extrasamples=["unassalpha"])
    save("alpha-12", with_band(rgb * 4095, 4095), "u2", photometric="rgb", extrasamples=["unassalpha"], **largest(4095, 4))
    save("infrared", with_band(rgb * 255, 30), "u1", photometric="rgb", extrasamples=["unspecified"])
    save("bands", rgb * 255, "u1", photometric="minisblack", planarconfig="contig")
    for kind in ["f2", "f4", "i2", "u4"]:
        save(kind, ramp * (1 if kind[0] == "f" else 255), kind)


shutil.rmtree(ROOT, ignore_errors=True)
for write in [workbooks, archives, tables, tiffs]:
    (ROOT / write.__name__).mkdir(parents=True)
    write(ROOT / write.__name__)
