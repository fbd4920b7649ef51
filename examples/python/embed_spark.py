"""Adds a column of sentence embeddings to a Parquet data set, with Spark.

    spark-submit --master local[8] --conf spark.task.cpus=8 embed_spark.py reviews/ embedded/ --column text

Spark keeps one Python worker for each task slot, and each worker loads the model once. With spark.task.cpus equal to
an executor's cores that is one model for each executor, whose threads use all of those cores. Every machine needs
serrate, tqdm, pandas and pyarrow; Spark sends them the model.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import embed
import numpy as np
import pyarrow as pa
import serrate
from pyspark import SparkFiles, TaskContext
from pyspark.sql import SparkSession
from pyspark.sql.types import ArrayType, FloatType, StringType, StructField, StructType

OUTPUT_COLUMN = "embedding"


def task_device() -> str:
    """The GPU that Spark gave this task, or else the machine's default device."""
    gpu = TaskContext.get().resources().get("gpu")
    return f"cuda:{gpu.addresses[0]}" if gpu else embed.default_device()


def embed_batches(batches: Iterable[Any], column: str, files: list[str], loads: Any) -> Iterator[Any]:
    """Runs on an executor. A null text gets a null embedding."""
    loaded = embed.shared_embedder.cache_info().misses
    with serrate.options(threads=TaskContext.get().cpus()):
        embedder = embed.shared_embedder(*map(SparkFiles.get, files), task_device())
    loads.add(embed.shared_embedder.cache_info().misses - loaded)
    for batch in batches:
        texts = batch.column(column)
        vectors = embedder.embed(texts.drop_null().to_pylist())
        ends = np.cumsum(texts.is_valid().to_numpy(zero_copy_only=False)) * embedder.width
        lists = pa.ListArray.from_arrays(pa.array([0, *ends], pa.int32()), vectors.ravel(), mask=texts.is_null())
        yield batch.append_column(OUTPUT_COLUMN, lists)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("input", help="a Parquet file or folder")
    parser.add_argument("output", help="a folder that does not exist yet")
    parser.add_argument("--column", default="text", help="the column of strings to embed")
    parser.add_argument("--model", default=embed.MODEL, help="a model's name, or a folder as embed.py takes it")
    arguments = parser.parse_args()
    # A download is a link, and Spark names a file that it sends after the link's target.
    files = [Path(path).resolve() for path in embed.find_files(arguments.model)]

    with SparkSession.builder.appName("serrate embeddings").getOrCreate() as spark:
        rows = spark.read.parquet(arguments.input)
        strings = [field.name for field in rows.schema if field.dataType == StringType()]
        if arguments.column not in strings:
            sys.exit(f"{arguments.input} has no column of strings named {arguments.column!r}; it has {strings}")
        if OUTPUT_COLUMN in rows.columns:
            sys.exit(f"{arguments.input} has a column named {OUTPUT_COLUMN!r} already")
        spark.sparkContext.addPyFile(embed.__file__)
        for path in files:
            spark.sparkContext.addFile(str(path))
        names, column, loads = [path.name for path in files], arguments.column, spark.sparkContext.accumulator(0)
        schema = StructType([*rows.schema, StructField(OUTPUT_COLUMN, ArrayType(FloatType()))])
        embedded = rows.mapInArrow(lambda batches: embed_batches(batches, column, names, loads), schema)
        embedded.write.parquet(arguments.output)
        print(f"wrote {arguments.output}: {rows.rdd.getNumPartitions()} partitions, {loads.value} model loads")


if __name__ == "__main__":
    main()
