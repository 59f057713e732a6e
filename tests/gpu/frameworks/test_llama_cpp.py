"""conda-forge's llama.cpp, on a small model of random weights. Its kernels are beyond the interpreter."""

import os
import sysconfig

import pytest
from replays import manifests
from submitted import assert_replaced
from survey import build_stub, survey

from support.programs import PATIENCE
from support.toolkit import TOOLS

BENCH = TOOLS / "llama.cpp/bin/llama-bench"
WIDTH, HIDDEN, WORDS, LAYERS, HEADS = 256, 512, 512, 2, 4
TOKENS = 128


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    import gguf
    import numpy

    path, random = tmp_path_factory.mktemp("model") / "random.gguf", numpy.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(256)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(WORDS)
    writer.add_tokenizer_model("no_vocab")

    norms, matrices = ["output_norm"], {"token_embd": (WORDS, WIDTH), "output": (WORDS, WIDTH)}
    for layer in (f"blk.{number}" for number in range(LAYERS)):
        norms += [f"{layer}.attn_norm", f"{layer}.ffn_norm"]
        matrices |= {f"{layer}.attn_{part}": (WIDTH, WIDTH) for part in ("q", "k", "v", "output")}
        matrices |= {f"{layer}.ffn_{part}": (HIDDEN, WIDTH) for part in ("gate", "up")}
        matrices[f"{layer}.ffn_down"] = (WIDTH, HIDDEN)
    for name in norms:
        writer.add_tensor(f"{name}.weight", numpy.ones(WIDTH, "f"))
    for name, shape in matrices.items():
        kind = gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(f"{name}.weight", gguf.quantize(random.normal(0, 0.02, shape), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_llama_cpp(gpu, model):
    assert BENCH.exists(), "llama.cpp is missing; run `make test-frameworks`, which installs it"
    command = BENCH, "-m", model, "-p", 32, "-n", TOKENS, "-r", 1, "-ngl", 99, "-t", 1, "-o", "jsonl"
    places = [f"{sysconfig.get_path('purelib')}/nvidia/cu13/lib", os.environ.get("LD_LIBRARY_PATH")]
    # The build has no cubins for sm_90, so there the driver compiles some 20 MB of PTX, and the shim again for the dump.
    settings = {"execute": False, "patience": PATIENCE * 10, "LD_LIBRARY_PATH": ":".join(filter(None, places))}

    profile = survey(gpu, *command, **settings)
    assert any("mul_mat_vec_q" in kernel["function"] for kernel in profile)
    norm = next(kernel for kernel in profile if "rms_norm" in kernel["function"])
    stub = build_stub(gpu, norm, 'if (!threadIdx.x) printf("the replacement ran\\n");')

    assert gpu.attempt(*command, **settings) == 0, gpu.log
    assert_replaced(gpu, norm["function"], norm["dump"], stub, norm["launches"])
    assert gpu.simulated or "the replacement ran" in gpu.output

    assert gpu.attempt(*command, ab=1, report="compared", **settings) == 0, gpu.log
    (result,) = gpu.report("compared")["ab"]
    assert result["launches"] == norm["launches"] and result["graph"]["launches"] > TOKENS / 2, "it decodes in graphs"
    assert result["verdict"] != "inconclusive" and "CUDA graph" not in gpu.log

    stub.unlink()
    assert gpu.attempt(*command, record="records", record_kernels="rms_norm*,mul_mat_vec_q", **settings) == 0, gpu.log
    records = manifests(gpu)
    assert "0 skipped" in gpu.log and {norm["function"]} < {each["function"] for each in records}
    assert all(len({pointer["address"] for pointer in each["pointers"]}) >= 2 for each in records)
    if gpu.simulated:  # where nothing is computed, so only the first record of each shape is kept
        assert len(gpu.launches) == sum(kernel["launches"] for kernel in profile)
    else:
        assert any(each["in_graph"] for each in records)
