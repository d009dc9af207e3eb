"""Layer names from a model's file, in the tables that are printed and written."""

import csv

import numpy as np
import onnx
from onnx import helper, numpy_helper


def test_odd_names_stay_text_and_keep_the_table_narrow(quantscope, write_samples, tmp_path):
    rng = np.random.default_rng(0)
    long_name = "first" + "x" * 3000 + "last"
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["h"], "red\x1b[31m"),
        helper.make_node("Tanh", ["h"], ["t"]),
        helper.make_node("MatMul", ["t", "v"], ["y"], long_name),
    ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 8]) for name in "xy")
    weights = [numpy_helper.from_array(rng.normal(size=(8, 8)).astype("f4"), n) for n in "wv"]
    graph = helper.make_graph(nodes, "g", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, tmp_path / "m.onnx")
    samples = write_samples({"x": rng.normal(size=(64, 8)).astype("f4")})

    text = quantscope("quantize", tmp_path / "m.onnx", samples, "--csv", tmp_path / "t.csv").stdout
    with (tmp_path / "t.csv").open() as table:
        assert [row["name"] for row in csv.DictReader(table)] == [r"red\x1b[31m", long_name]
    assert "\x1b" not in text
    assert "firstxx" in text
    assert "xxlast" in text
    assert max(map(len, text.splitlines())) < 250
