"""Writes one small data set in each format that tessera reads, with the writers that people use.

Usage: make_formats.py FOLDER
"""

import csv
import gzip
import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

Row = dict[str, object]

# Alpaca's instruction, input and output.
EXAMPLES = [
    ("Name a colour, please", "", "blue; or 語"),
    ('Say "two"', "a\tb\nc | d", '"two"'),
    ("Add", "1 + 1", "2"),
    (" [a] {b} \\", "", "é\n\n🙂 "),
]


def write_table(path: Path, rows: list[Row], dialect: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), dialect=dialect)
        writer.writeheader()
        for row in rows:
            writer.writerow({key: json.dumps(cell) if isinstance(cell, list) else cell for key, cell in row.items()})


def write_shape(folder: Path, name: str, rows: list[Row]) -> None:
    (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / f"{name}.json").write_text(json.dumps(rows, indent=2, ensure_ascii=False), encoding="utf-8")
    write_table(folder / f"{name}.csv", rows, "excel")
    pq.write_table(pa.Table.from_pylist(rows), folder / f"{name}.parquet", row_group_size=3)


def write_parquet_types(folder: Path, pairs: list[Row], chats: list[Row]) -> None:
    count = len(pairs)
    columns = {
        "prompt": pa.array([row["prompt"] for row in pairs]).dictionary_encode(),
        "completion": pa.array([row["completion"] for row in pairs], pa.large_string()),
        "score": [0.5, float("nan"), None, 1e30],
        "kept": [True] * count,
        "when": pa.array(range(count), pa.timestamp("ms")),
        "picture": [b"\xff\xd8"] * count,
        "labels": pa.array([[("a", 1)]] * count, pa.map_(pa.string(), pa.int8())),
        "vector": pa.array([[1, 2]] * count, pa.list_(pa.int32(), 2)),
    }
    pq.write_table(pa.table(columns), folder / "types.parquet", compression="zstd")
    turns = pa.array([[json.dumps(turn) for turn in row["messages"]] for row in chats], pa.large_list(pa.string()))
    pq.write_table(pa.table({"messages": turns.cast(pa.large_list(pa.json_()))}), folder / "json-type.parquet")


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    turns = [(f"{task}\n\n{given}" if given else task, reply) for task, given, reply in EXAMPLES]
    pairs = [{"prompt": prompt, "completion": reply} for prompt, reply in turns]
    chats = [{"messages": [{"role": "user", "content": a}, {"role": "assistant", "content": b}]} for a, b in turns]
    shared = [{"conversations": [{"from": "human", "value": a}, {"from": "gpt", "value": b}]} for a, b in turns]
    write_shape(folder, "pairs", pairs)
    write_shape(folder, "chats", chats)
    write_shape(folder, "sharegpt", [{"id": number} | row for number, row in enumerate(shared)])
    write_shape(folder, "alpaca", [{"instruction": a, "input": b, "output": c} for a, b, c in EXAMPLES])
    write_table(folder / "pairs.tsv", pairs, "excel-tab")
    (folder / "pairs.csv.gz").write_bytes(gzip.compress((folder / "pairs.csv").read_bytes(), mtime=0))
    (folder / "chats.jsonl.zst").write_bytes(pa.compress((folder / "chats.jsonl").read_bytes(), "zstd", asbytes=True))
    write_parquet_types(folder, pairs, chats)
    # 8 GB, as one entry of a dictionary.
    repeated = pa.DictionaryArray.from_arrays(pa.array([0] * 8000, pa.int8()), ["a " * 500_000])
    pq.write_table(
        pa.table({"padding": repeated, "text": ["a"] * 8000}), folder / "refused.parquet", compression="zstd"
    )


if __name__ == "__main__":
    main()
