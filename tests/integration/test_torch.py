"""PyTorch's tensors in the Python client, and models that gemmd.torch has offloaded."""

import copy
import importlib.util
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemmd
from conftest import BUILD_DIR, PYTHON_CLIENT_DIR, Daemon
from gemmd._connection import Connection

# Each test skips by itself, since a file that collects none counts as a failure.
if all(map(importlib.util.find_spec, ["torch", "ml_dtypes"])):
    import torch
    from torch import nn
    from torch.testing import assert_close

    from gemmd.torch import as_tensor, empty_weights, offload
    from torch_models import Gated, Packed, fp8_layer, language_model

    TOKENS = torch.tensor([[5, 95, 0, 5, 17], [1, 2, 3, 4, 5]])
else:
    pytestmark = pytest.mark.skip(reason="needs torch and ml_dtypes")


@pytest.fixture(scope="module")
def server(daemon):
    torch.set_num_threads(1)
    with Daemon(backend=daemon.backend) as started:
        yield started


@pytest.fixture
def g(server):
    torch.manual_seed(0)
    with gemmd.connect(server.ipc_url) as client:
        yield client
        for name in client.names():
            if not name.startswith("python-"):
                client.free(name)


@pytest.fixture
def sent(monkeypatch):
    """The number of products in each request."""
    real, counts = Connection.request, []

    def request(self, message, *rest, **more):
        counts.append(sum(step["op"] == "gemm" for step in message.get("requests", [message])))
        return real(self, message, *rest, **more)

    monkeypatch.setattr(Connection, "request", request)
    return counts


def python(*arguments):
    path = f"{BUILD_DIR}:{os.environ['PATH']}"
    env = {**os.environ, "PYTHONPATH": str(PYTHON_CLIENT_DIR), "PATH": path}
    return subprocess.check_output([sys.executable, "-B", *arguments], env=env, text=True)


def held(model):
    """What the model itself holds of its parameters and buffers."""
    tensors = [*model.named_parameters(remove_duplicate=False), *model.named_buffers()]
    return {key: tensor for key, tensor in tensors if tensor.numel()}


def test_importing_gemmd_leaves_torch_alone():
    assert python("-c", "import gemmd, sys; print('torch' in sys.modules)") == "False\n"


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64", "int64", "cfloat"])
def test_tensors_in_give_tensors_out(g, dtype):
    x = torch.randint(-3, 4, (4, 4)).to(getattr(torch, dtype))
    w, steps = g.put(x), g.batch()
    for result in [
        g.matmul(x, x),
        g.submit(x, w).result(),
        x @ w,
        w @ x,
        w @ w,
        g.get(g.matmul(x, w, keep=True)),
        steps.run(steps.matmul(steps.put(x), w)),
    ]:
        assert_close(result, x @ x, rtol=0, atol=0)
    assert_close(g.get(w[1:].T), x[1:].T, rtol=0, atol=0)


def test_other_results_are_tensors_too(g):
    x = torch.tensor([[4.0, 1], [2, 3]])
    scores, indices = g.matmul(x, torch.eye(2), top_k=1)
    assert_close((scores, indices.long()), tuple(x.topk(1)))
    assert_close(g.solve(g.factor(x), x), torch.eye(2))
    assert_close(g.conv2d(x[None, None], x.T[:, None, None])[0, 0], x @ x)
    assert_close(g.matmul(x[0], x[1]), torch.tensor(11.0))
    assert_close(as_tensor(g.tensor(g.put(x.bfloat16(), "x").name)), x.bfloat16())


def test_arrays_give_arrays_whatever_a_resident_was_made_from(g):
    x, w, steps = np.eye(2, dtype="f4"), g.put(torch.eye(2), "w"), g.batch()
    chain = steps.matmul(steps.matmul(x, w), w)
    for result in (x @ w, steps.run(chain), np.asarray(w), g.get("w"), g.matmul(x, x, c=w)):
        assert type(result) is np.ndarray


def test_torch_dtypes(g):
    x = np.eye(2, dtype="f4")
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float64, torch.int8):
        assert g.matmul(torch.eye(2), x, dtype=dtype).dtype == dtype
        assert as_tensor(g.random((2,), dtype, seed=0)).dtype == dtype
    assert gemmd.infer(x, x, dtype=torch.half) == ((2, 2), np.float16)
    with pytest.raises(gemmd.UnsupportedError, match="dtype: the dtype qint8"):
        g.matmul(x, x, dtype=torch.qint8)


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3", "gemma", "phi3", "gpt2"])
def test_language_models(g, kind):
    model = language_model(kind)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter, std=0.1)
    logits, text = model(TOKENS).logits, model.generate(TOKENS, max_new_tokens=4)
    assert offload(model, g, "m/") is model
    with empty_weights():
        second = language_model(kind)
    assert all(parameter.is_meta for parameter in second.parameters())
    for worker in (model, offload(second, g, "m/")):
        assert_close(worker(TOKENS).logits, logits)
        assert_close(worker.generate(TOKENS, max_new_tokens=4), text)
        matrices = [key for key, x in held(worker).items() if x.ndim > 1]
        assert matrices == (["model.embed_tokens.weight"] if kind == "gemma" else [])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_16_bits_are_as_close_to_the_truth_as_in_pytorch(g, dtype):
    model = language_model(dtype=getattr(torch, dtype))
    exact, theirs = copy.deepcopy(model).double()(TOKENS).logits, model(TOKENS).logits
    ours = offload(model, g)(TOKENS).logits
    assert ours.dtype == theirs.dtype == model.dtype
    assert g.tensor("lm_head.weight").dtype.name == dtype
    assert (ours - exact).norm() < 1.5 * (theirs - exact).norm()


def test_a_block_is_three_requests_and_tied_weights_are_one(g, sent):
    model = offload(language_model(tie_word_embeddings=True), g)
    assert "lm_head.weight" not in g.names()
    with torch.inference_mode():
        first = model(TOKENS).logits
        sent.clear()
        assert_close(model(TOKENS).logits, first)
    assert sent == [0, 3, 1, 3, 3, 1, 3, 1]


def test_layers_share_a_request_only_while_they_share_an_input(g, sent):
    local = nn.ModuleList([nn.Linear(8, 4), nn.Linear(8, 6)])
    first, second = offload(copy.deepcopy(local), g)
    sent.clear()
    with torch.inference_mode():
        for change in (False, False, True, False, False):
            x = torch.randn(3, 8)
            assert_close(first(x), local[0](x))
            x += change
            assert_close(second(x), local[1](x))
        for _ in range(2):
            first(torch.randn(3, 8))
    assert sent == [1, 1, 2, 2, 1, 1, 1, 2, 2, 1]


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("activation", "limit", "requests"),
    [
        (lambda: nn.SiLU(), None, 1),
        (lambda: nn.ReLU(), None, 1),
        (lambda: nn.GELU(), None, 1),
        (lambda: nn.GELU("tanh"), None, 1),
        (lambda: nn.Tanh(), None, 2),
        (lambda: nn.SiLU(), 0.1, 2),
    ],
)
def test_only_true_gated_mlps_are_one_request(g, sent, activation, limit, requests, bias):
    mlp, x = Gated(activation(), bias, limit), 3 * torch.randn(2, 3, 16)
    expected = mlp(x)
    offload(mlp, g)(x)
    sent.clear()
    assert_close(mlp(x), expected)
    assert len(sent) == requests


def test_a_fused_mlp_follows_its_attributes(g):
    local, x = Gated(nn.GELU()), 3 * torch.randn(16)
    mlp = offload(copy.deepcopy(local), g)
    for model in (local, mlp):
        model.activation.approximate = "tanh"
    assert_close(mlp(x), local(x), rtol=0, atol=2e-6)
    for model in (local, mlp):
        model.activation.approximate, model.limit = "none", 0.1
    assert_close(mlp(x), local(x))


def test_an_mlp_that_records_something_goes_on_doing_so(g):
    class Recording(Gated):
        def forward(self, x):
            self.last = x
            return super().forward(x)

    mlp, x = offload(Recording(nn.SiLU()), g), torch.randn(16)
    assert not hasattr(mlp, "last")
    mlp(x)
    assert mlp.last is x


def test_more_layers_may_share_an_input_than_a_batch_has_steps(start_daemon, sent):
    local = nn.ModuleList(nn.Linear(8, 4) for _ in range(6))
    with gemmd.connect(start_daemon("--max-batch", "4").url) as g:
        heads = offload(copy.deepcopy(local), g)
        for x in torch.randn(3, 8):
            sent.clear()
            assert_close([head(x) for head in heads], [head(x) for head in local])
    assert sent == [3, 1, 1, 1]


def test_a_fused_mlp_still_runs_hooks(g):
    mlp, seen = offload(Gated(nn.SiLU()), g), []
    mlp.up.register_forward_hook(lambda *arguments: seen.append(arguments[2].shape))
    mlp(torch.randn(16))
    assert seen == [(40,)]


@pytest.mark.parametrize(
    ("kind", "bits", "group"),
    [("gptq", 4, 32), ("gptq", 4, -1), ("gptq", 8, 64), ("gptq_v2", 4, 64), ("awq", 4, 32)],
)
def test_gptq_and_awq(g, kind, bits, group):
    layer, x = Packed(kind, 96, 40, bits, group), torch.randn(3, 96)
    for worker in (layer, layer, nn.Linear(96, 40, device="meta")):
        assert_close(offload(worker, g)(x), layer(x))
    weight = g.tensor("weight")
    assert weight.stored_as == f"u{bits}"
    assert_close(as_tensor(weight), layer.values, rtol=0, atol=0)
    with pytest.raises(gemmd.ConflictError, match="other values"):
        offload(Packed(kind, 96, 40, bits, group), g)


@pytest.mark.parametrize("block", [(128, 128), None])
def test_fp8(g, block):
    (layer, values), x = fp8_layer(300, 130, block), torch.randn(3, 300)
    assert_close(offload(layer, g)(x), x @ values.T)
    assert g.tensor("weight").stored_as == "e4m3"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda: {"g_idx": torch.arange(64) % 2}, "act-order"),
        (lambda: {"bits": 2}, "2 bits"),
        (lambda: {"QUANT_TYPE": "marlin"}, "kernel marlin"),
        (lambda: {"group_size": 16}, "qweight of"),
    ],
)
def test_other_variants_are_refused_by_name(g, change, words):
    model = nn.Sequential(nn.Linear(4, 64), Packed("gptq", 64, 8))
    for key, value in change().items():
        setattr(model[1], key, value)
    with pytest.raises(gemmd.UnsupportedError, match=f"1: a Packed with .*{words}"):
        offload(model, g)
    assert (g.names(), type(model[0])) == ([], nn.Linear)


def test_fp8_scales_that_divide_are_refused(g):
    layer, _ = fp8_layer(128, 128, (128, 128))
    layer.weight_scale_semantics = "inverse"
    with pytest.raises(gemmd.UnsupportedError, match="scales that divide"):
        offload(layer, g)


@pytest.mark.parametrize("method", [None, "gptq", "awq"])
def test_a_worker_finds_what_gemmctl_has_put(g, server, program, tmp_path, method):
    model = language_model(tie_word_embeddings=True)
    for path, module in list(model.model.named_modules()):
        if method and isinstance(module, nn.Linear):
            packed = Packed(method, module.in_features, module.out_features, bias=False)
            model.model.set_submodule(path, packed)
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    if method:
        config = json.loads((tmp_path / "config.json").read_text())
        config["quantization_config"] = {"quant_method": method, "bits": 4, "group_size": 32}
        (tmp_path / "config.json").write_text(json.dumps(config))
    subprocess.run([program("gemmctl"), "--url", server.url, "put", tmp_path], check=True)
    names = g.names()
    with empty_weights():
        worker = language_model(tie_word_embeddings=True)
    expected = model(TOKENS).logits
    assert_close(offload(worker, g)(TOKENS).logits, expected)
    assert_close(offload(model, g)(TOKENS).logits, expected)
    assert g.names() == names


def test_torchs_own_layers(g):
    def build():
        encoder = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        return nn.Sequential(nn.Embedding(96, 16), encoder, nn.BatchNorm1d(5)).eval()

    model = build()
    expected = model(TOKENS)
    with torch.device("meta"):
        second = build()
    with torch.no_grad():
        for worker in (model, second):
            assert_close(offload(worker, g)(TOKENS), expected)
            assert "1.linear1.weight" not in held(worker)


@pytest.mark.parametrize("shape", [(16,), (0, 16), (2, 0, 16), (1, 2, 1, 2, 3, 16), (700, 16)])
def test_inputs_of_any_shape_and_weights_past_a_message(start_daemon, shape):
    small = start_daemon("--max-message", "8K", "--max-reply", "4K", "--max-batch", "8")
    model = nn.Sequential(Gated(nn.SiLU()), nn.Linear(16, 256), Packed("gptq", 256, 128))
    table, x, rows = nn.Embedding(500, 16), torch.randn(shape), torch.randint(500, shape[:-1])
    expected = model(x), table(rows)
    with gemmd.connect(small.url) as g:
        assert_close((offload(model, g)(x), offload(table, g)(rows)), expected)


def test_threads_share_a_model(g):
    model, inputs = language_model(), [TOKENS.roll(shift) for shift in range(12)]
    expected = [model(tokens).logits for tokens in inputs]
    offload(model, g)
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda tokens: model(tokens).logits, inputs)), expected)


def test_a_copy_shares_the_weights(g, sent):
    mlp, x = Gated(nn.SiLU()), torch.randn(16)
    expected, second = mlp(x), copy.deepcopy(offload(mlp, g))
    sent.clear()
    assert_close(second(x), expected)
    assert sent == [3]


def test_weights_in_the_daemon_are_neither_saved_nor_loaded_as_if_here(g):
    model = nn.Sequential(nn.Linear(4, 3), nn.LayerNorm(3))
    saved = model.state_dict()
    offload(model, g)
    with pytest.raises(gemmd.UnsupportedError, match=r"0: .*save the model before"):
        model.state_dict()
    with pytest.raises(gemmd.UnsupportedError, match=r"0: .*load the model before"):
        model.load_state_dict(saved, strict=False)
    model.load_state_dict({"1.weight": torch.zeros(3), "1.bias": torch.ones(3)})
    assert_close(model(torch.randn(4)), torch.ones(3))


def test_empty_weights_keep_their_ties():
    shared, first, second = nn.Parameter(torch.ones(2)), nn.Module(), nn.Module()
    with empty_weights():
        first.weight = second.weight = shared
    assert first.weight.is_meta
    assert first.weight is second.weight


def test_awqs_scales_of_an_activation_are_not_dropped(g):
    g.put(torch.ones(40), "activation.scales")
    with pytest.raises(gemmd.UnsupportedError, match=r"activation\.scales: AWQ"):
        offload(Gated(nn.GELU()), g)


@pytest.mark.parametrize("of_weights", [False, True])
@pytest.mark.parametrize("path", ["0", "0.down"])
def test_a_gradient_is_an_error(g, of_weights, path):
    model = offload(nn.Sequential(Gated(nn.SiLU())).requires_grad_(of_weights), g)
    x = torch.randn(16 if path == "0" else 40, requires_grad=not of_weights)
    loss = model.get_submodule(path)(x).sum()
    with pytest.raises(gemmd.UnsupportedError, match=r"0\.down: .*inference only"):
        loss.backward()


def test_another_models_weights_are_neither_used_nor_replaced(g):
    first, x = nn.Sequential(nn.Linear(4, 3)), torch.randn(4)
    expected, unbiased = first(x), nn.Linear(4, 3, bias=False, device="meta")
    offload(first, g)
    for layer, words in [
        (nn.Linear(4, 3), "0.weight: .*other values"),
        (nn.Linear(3, 4, device="meta"), r"0.weight: .*\(3, 4\), not \(4, 3\)"),
        (unbiased, "0.bias: .*the layer lacks"),
    ]:
        second = nn.Sequential(layer, nn.Linear(3, 3))
        with pytest.raises(gemmd.ConflictError, match=words):
            offload(second, g)
        assert (second[0], g.names()) == (layer, ["0.bias", "0.weight"])
    assert_close(first(x), expected)
    g.put(torch.ones(3, 4), "0.weight")
    with pytest.raises(gemmd.ConflictError, match="a weight was replaced"):
        first(x)


def test_quantised_elements_without_their_scales_are_no_weight(g):
    g.put(torch.ones(3, 4).to(torch.float8_e4m3fn), "weight")
    with pytest.raises(gemmd.ConflictError, match="e4m3 without scales"):
        offload(nn.Linear(4, 3, bias=False, device="meta"), g)


def test_skipped_layers_stay_and_others_do_not_pretend(g):
    model = offload(nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2)), g, skip=["*1"])
    assert held(model).keys() == {"1.weight", "1.bias"}
    assert (model[0].weight.shape, model.half()[0].weight.dtype) == ((3, 4), torch.half)
    with pytest.raises(gemmd.UnsupportedError, match=r"0: .*`skip`"):
        nn.functional.linear(torch.ones(4), model[0].weight)


def test_a_skipped_module_keeps_all_its_layers(g):
    model = nn.ModuleDict({"mlp": Gated(nn.SiLU()), "mlp2": nn.Linear(3, 2)})
    assert held(offload(model, g, skip="mlp")).keys() == {
        f"mlp.{x}.weight" for x in ("gate", "up", "down")
    }


def test_mistakes(g):
    model = offload(nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 3)), g)
    with torch.device("meta"):
        absent, without_buffers = nn.Linear(2, 2), language_model()
    for call, error, words in [
        (lambda: offload(model, g), gemmd.InvalidError, "offloaded already"),
        (lambda: offload(absent, g, "p/"), gemmd.NotFoundError, "p/weight: .*gemmctl put"),
        (lambda: offload(without_buffers, g), gemmd.InvalidError, "inv_freq: .*empty_weights"),
        (lambda: offload(absent, g, skip="hed"), gemmd.InvalidError, "skip: .*'hed'"),
        (lambda: offload(nn.LazyLinear(2), g), gemmd.InvalidError, "lazy"),
        (lambda: model[1](torch.ones(5)), gemmd.InvalidError, r"1: expected .*\[..., 4\]"),
        (lambda: model(torch.ones(5)), gemmd.InvalidError, "0: expected indices"),
        (lambda: model(torch.tensor([5])), IndexError, "no row 5"),
        (lambda: model(torch.tensor([-1, 2])), IndexError, "no row -1"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_the_example(g, server, source_dir, tmp_path):
    language_model().save_pretrained(tmp_path)
    tokenizers, transformers = map(pytest.importorskip, ["tokenizers", "transformers"])
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(96)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    command = [source_dir / "examples/language_model.py", "--url", server.url, "--model", tmp_path]
    first, second = (python(*command, "1 2 3", *more).splitlines() for more in ([], ["--worker"]))
    assert first[1].startswith("gemmd: logits off by")
    assert second[0] == first[2]
    assert second[0].startswith("'1 2 3 ")


def test_the_benchmark(source_dir):
    flags = "--backend cpu --shapes 2 256 384 1 100 8 --workers 1 2 --seconds 0"
    lines = python(source_dir / "bench/workers.py", *flags.split()).splitlines()
    measured = [line.split()[:2] for line in lines[2:] if not line.startswith("(")]
    assert measured == [[who, n] for who in ("gemmd-bf16", "gemmd-u4", "cpu") for n in "12"]
