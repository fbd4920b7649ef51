"""Adds a column of sentence embeddings to a Parquet data set, with Spark.

    spark-submit --master local[8] --conf spark.task.cpus=8 embed_spark.py reviews/ embedded/ --column text

Spark keeps one Python worker for each task slot, and each worker loads the model once. With spark.task.cpus equal to
an executor's cores that is one model for each executor, whose threads use all of those cores. Every machine needs
serrate, pandas and pyarrow, and either the model's folder at the same path or huggingface_hub to download it.
"""

import argparse
import functools
import importlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import serrate
from pyspark import TaskContext
from pyspark.sql import SparkSession
from pyspark.sql.types import ArrayType, FloatType, StringType, StructField, StructType

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
OUTPUT_COLUMN = "embedding"


load_once = functools.cache(serrate.TextModel.load)


def embed_batches(batches: Iterable[Any], column: str, name: str, loads: Any) -> Iterator[Any]:
    """Runs on an executor, on the GPU that Spark gave the task if it gave one. A null text gets a null embedding."""
    task, loaded = TaskContext.get(), load_once.cache_info().misses
    gpu = task.resources().get("gpu")
    with serrate.options(threads=task.cpus()):
        model = load_once(name, f"cuda:{gpu.addresses[0]}" if gpu else None)
    loads.add(load_once.cache_info().misses - loaded)
    for batch in batches:
        texts = batch.column(column)
        vectors = model.embed(texts.drop_null().to_pylist())
        ends = np.cumsum(texts.is_valid().to_numpy(zero_copy_only=False)) * model.dimensions
        lists = pa.ListArray.from_arrays(pa.array([0, *ends], pa.int32()), vectors.ravel(), mask=texts.is_null())
        yield batch.append_column(OUTPUT_COLUMN, lists)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("input", help="a Parquet file or folder")
    parser.add_argument("output", help="a folder that does not exist yet")
    parser.add_argument("--column", default="text", help="the column of strings to embed")
    parser.add_argument("--model", default=MODEL, help="a model's folder, or its name on the Hugging Face hub")
    arguments = parser.parse_args()
    name = str(Path(arguments.model).resolve()) if Path(arguments.model).exists() else arguments.model

    with SparkSession.builder.appName("serrate embeddings").getOrCreate() as spark:
        rows = spark.read.parquet(arguments.input)
        strings = [field.name for field in rows.schema if field.dataType == StringType()]
        if arguments.column not in strings:
            sys.exit(f"{arguments.input} has no column of strings named {arguments.column!r}; it has {strings}")
        if OUTPUT_COLUMN in rows.columns:
            sys.exit(f"{arguments.input} has a column named {OUTPUT_COLUMN!r} already")
        # Spark would send a function of __main__ anew with each task. One of a module keeps its model between them.
        spark.sparkContext.addPyFile(__file__)
        embed = importlib.import_module(Path(__file__).stem).embed_batches
        column, loads = arguments.column, spark.sparkContext.accumulator(0)
        schema = StructType([*rows.schema, StructField(OUTPUT_COLUMN, ArrayType(FloatType()))])
        embedded = rows.mapInArrow(lambda batches: embed(batches, column, name, loads), schema)
        embedded.write.parquet(arguments.output)
        print(f"wrote {arguments.output}: {rows.rdd.getNumPartitions()} partitions, {loads.value} model loads")


if __name__ == "__main__":
    main()
