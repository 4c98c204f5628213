"""The judge of whole models: it catches planted faults, and passes valid models that are hard to judge."""

import numpy as np
import onnx
import pytest
import torch
from planted_faults import KINDS, tally

import scatterlab as sl
from scatterlab.providers.provider import settings_of
from scatterlab.providers.runtimes import ort
from scatterlab.verdicts.judge import judge

pytestmark = pytest.mark.filterwarnings("ignore")

LONG = 2**21
SCATTER = "s = ScatterElements (d, i, u)"
INPUTS = "float[4] d, int64[2] i, float[2] u"


def model_of(body, inputs=INPUTS, outputs="float[4] o"):
    header = '<ir_version: 8, opset_import: ["" : 18, "com.microsoft" : 1]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")


@pytest.mark.parametrize("conclusion_of", KINDS)
@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 40), marks=pytest.mark.wide)], ids=["few", "many"])
def test_no_planted_fault_passes_and_no_sound_twin_fails(conclusion_of, seeds):
    faulty, sound = (tally(conclusion_of, seeds, is_faulty) for is_faulty in (True, False))
    assert "passes" not in faulty and len(faulty["fails"]) >= 2 * len(seeds) / 3, faulty
    assert "fails" not in sound and len(sound["passes"]) >= 2 * len(seeds) / 3, sound


@pytest.mark.parametrize(
    ("saved", "conclusion"),
    [([6, 2, 3, 4], "passes"), ([9, 2, 3, 4], "passes"), ([7, 2, 3, 4], "untested"), ([7, 2, 3, 5], "fails")],
)
def test_saved_outputs_may_hold_another_order_only_in_the_cells_that_it_reaches(saved, conclusion):
    model = model_of(f"{SCATTER} o = Abs (s)", "float[4] d, int64[3] i, float[3] u")
    program = sl.load(model, feeds={"d": [1, 2, 3, 4], "i": [0, 0, 0], "u": [9, 7, 6]})
    assert sl.compare(program, baseline={"o": np.float32(saved)}, providers="cpu").conclusion == conclusion


def router(scores, x):
    weights, experts = scores.topk(2)
    return torch.zeros_like(scores).scatter(1, experts, weights.softmax(1)) @ x


def halves(x, i):
    wide = x.scatter_add(0, i, x)
    return ((wide.half() * 1.37 + 0.11).exp() * 0.013 - wide.half()).float()


TIES = torch.tensor(np.random.default_rng(0).integers(0, 2, (6, 40))).float()
FEW = torch.linspace(0.1, 1.7, 64), torch.arange(64) % 7
HARD_IN_TORCH = {
    "expert router": (router, (TIES, torch.arange(80.0).reshape(40, 2))),
    "ties in argsort": (lambda x: x.scatter(1, x.argsort(1), x.cumsum(1)), (TIES,)),
    "ties in sort": (lambda x: x.scatter(1, x.sort(1, descending=True).indices[:, :3], 9.0), (TIES,)),
    "unsorted topk": (lambda x: x.topk(9, sorted=False), (FEW[0].sin().cos().roll(9),)),
    "float16 body": (halves, FEW),
    "float64 scatter": (lambda x, i: x.exp().sin().double().scatter_add(0, i, x.double()).float().tanh().double(), FEW),
    "long sum": (lambda x, i: x.index_fill(0, i, 0.3).sum(0), (torch.full((LONG, 2), 0.1), torch.tensor([1]))),
    "long sum near zero": (lambda x: (x - x.mean()).cumsum(0), (torch.linspace(1e3, 2e3, 50_000),)),
    "long scatter": (
        lambda x, i: torch.zeros(2).scatter_add(0, i, x) - 5e4,
        (torch.full((10**6,), 0.1), torch.arange(10**6) % 2),
    ),
}


@pytest.mark.parametrize("name", HARD_IN_TORCH)
@pytest.mark.sampled(3)
def test_a_hard_torch_model_passes_and_so_does_its_graph(name):
    report = sl.compare(sl.capture(*HARD_IN_TORCH[name]), exporters="torchscript", providers=["cpu", "reference"])
    report.assert_passes()
    exported = report.rows[0].exported
    sl.compare(sl.load(exported.model, feeds=exported.feeds), providers="cpu").assert_passes()


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        (
            f"{SCATTER} r = Constant <value_float = 0.5> () t = Constant <value = bool {{1}}> () o = Dropout (s, r, t)",
            "float[4] o",
        ),
        (f"{SCATTER} n = RandomNormalLike (s) o = ScatterElements (n, i, u)", "float[4] o"),
        (f"{SCATTER} k = Constant <value_ints = [3]> () o, p = TopK <sorted = 0> (s, k)", "float[3] o, int64[3] p"),
    ],
)
def test_a_hard_onnx_model_passes(body, outputs):
    feeds = {"d": [1, 9, 3, 3], "i": [0, 2], "u": [2, 7]}
    sl.compare(sl.load(model_of(body, outputs=outputs), feeds=feeds), providers=["cpu", "reference"]).assert_passes()


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (model_of("o = ScatterElements (d, i, u)", INPUTS.replace("float", "uint32"), "uint32[4] o"), "uint32"),
        (model_of("o = com.microsoft.Gelu (d)"), "Gelu"),
    ],
)
def test_what_cannot_be_judged_is_unjudged(model, why):
    report = sl.compare(sl.load(model), providers="cpu")
    assert (report.rows[0].verdict, report.conclusion, report.failed) == ("unjudged", "untested", [])
    assert why in report.untested[0]


def test_right_scatters_do_not_pass_for_the_whole_model():
    report = sl.compare(sl.load(model_of(f"{SCATTER} o = com.microsoft.Gelu (s)")), providers="cpu")
    assert (report.rows[0].verdict, report.conclusion) == ("match", "untested")
    assert "match, partly untested" in repr(report) and "match, partly untested" in report._repr_html_()


@pytest.mark.parametrize(
    "body",
    [
        "g = Gather (d, i) o = ScatterElements (d, z, g)",
        "g = GatherElements (d, i) o = ScatterElements (d, z, g)",
        "a = Constant <value_ints = [1]> () j = Unsqueeze (i, a) g = GatherND (d, j) o = ScatterElements (d, z, g)",
    ],
)
def test_a_read_out_of_range_is_invalid_and_no_runtime_is_blamed(body):
    model = model_of(body, "float[4] d, int64[2] i, int64[2] z")
    for index, verdict in ((4, "invalid"), (-5, "invalid"), (-4, "match")):
        (row,) = sl.compare(sl.load(model, feeds={"d": [0] * 4, "i": [0, index], "z": [0, 1]}), providers="cpu").rows
        assert (row.verdict, row.stage) == (verdict, None), row.detail


@pytest.mark.upstream
def test_an_opset_that_the_exporter_did_not_give_is_the_exporters_matter():
    report = sl.compare(sl.scatter_add([0.0], 0, [0], [1]), exporters="dynamo", opsets=13, providers="cpu")
    assert report.conclusion == "fails" and "Project to report it to: ONNX Script" in report.bug_report()


def test_a_16_bit_bound_that_would_pass_a_dropped_write_says_so():
    terms = np.random.default_rng(0).uniform(0.5, 1, 3000).astype("float16")
    call = sl.scatter_add(np.zeros(1, "float16"), 0, [0] * 3000, terms)
    dropped = judge(call, call.result() - np.float16(4))
    assert dropped.is_right and "dropped write would pass" in dropped.detail and dropped.untested
    few = sl.scatter_add(np.zeros(1, "float16"), 0, [0] * 4, terms[:4])
    rounded = judge(few, np.nextafter(few.result(), np.float16(9)))
    assert rounded.is_right and "dropped" not in rounded.detail and not rounded.untested


def test_a_pass_by_luck_on_a_known_race_says_so():
    # Adding zeros loses nothing, whichever thread wins.
    call = sl.scatter_nd(np.ones((2, 64), "f"), np.zeros((20000, 1), int), np.zeros((20000, 64), "f"), "add")
    report = sl.compare(call, providers="cpu")
    assert (report.rows[0].verdict, report.conclusion) == ("match", "untested") and "by luck" in report.untested[0]
    sl.compare(call, providers=[sl.Provider("cpu", threads=1)]).assert_passes()


def test_tf32_is_off_unless_it_is_asked_for():
    def cuda_options(provider):
        return ort.RUNTIME.steps(settings_of(provider), False).arguments["providers"][-1][1]

    assert cuda_options(sl.Provider("cuda"))["use_tf32"] == cuda_options(sl.Provider("tensorrt"))["use_tf32"] == "0"
    assert cuda_options(sl.Provider("cuda", options={"use_tf32": 1}))["use_tf32"] == "1"


@pytest.mark.gpu
def test_a_linear_layer_is_right_on_cuda_and_other_inputs_leave_the_gpu_usable():
    layer = torch.nn.Linear(512, 512).cuda()
    example = torch.randn(64, 512).cuda(), torch.tensor([63]).cuda()
    program = sl.capture(lambda x, i: layer(x).index_fill(0, i, 1.0), example)
    sl.compare(program, exporters="dynamo", providers="cuda").assert_passes()
    assert torch.ones(1).cuda().item() == 1
    assert sl.capture(lambda x: torch.rand_like(x), example[0]).eager.is_random


def test_more_inputs_count_toward_the_verdict():
    def model(x, i):
        return x.scatter(0, i, 1.0) + (x[0] == 77).float() * int(torch.onnx.is_in_onnx_export())

    program, options = sl.capture(model, (torch.zeros(3), torch.tensor([1]))), {"exporters": "torchscript"}
    sl.compare(program, inputs=[(torch.ones(3), torch.tensor([2]))], **options).assert_passes()
    (row,) = sl.compare(program, inputs=[{"x": [1, 2, 3]}, {"x": [77, 0, 0]}], providers="cpu", **options).rows
    assert row.verdict == "wrong" and "not for inputs[1]" in row.detail and row.inputs["x"][0] == 77
    for inputs, message in (([{"y": [1]}], "no input 'y'"), ([{"i": [3]}], r"index\[0\] is 3"), ({"x": [1]}, "a list")):
        with pytest.raises(sl.ScatterError, match=message):
            sl.compare(program, inputs=inputs, **options)


def test_more_inputs_can_take_the_other_branch_of_an_onnx_model():
    branches = (
        f"then_branch = t () => (float[4] s) {{ {SCATTER} }}, else_branch = e () => (float[4] n) {{ n = Neg (d) }}"
    )
    program = sl.load(model_of(f"o = If (c) <{branches}>", f"{INPUTS}, bool c"), feeds={"c": False, "i": [0, 1]})
    assert sl.compare(program).conclusion == "untested"
    sl.compare(program, inputs=[{"c": True}]).assert_passes()
    assert sl.compare(program, inputs=[{"c": True, "i": [0, 4]}]).rows[0].verdict == "invalid"


def test_a_file_is_judged_against_a_module_or_another_model(tmp_path):
    class Adds(torch.nn.Module):
        def forward(self, d, i, u):
            return d.scatter_add(0, i, u)

    adds, replaces = (model_of(f'o = ScatterElements <reduction = "{name}"> (d, i, u)') for name in ("add", "none"))
    onnx.save(adds, tmp_path / "adds.onnx")
    feeds = {"d": [1, 2, 3, 4], "i": [0, 1], "u": [5, 6]}
    for baseline in (Adds(), adds, tmp_path / "adds.onnx", sl.load(adds)):
        sl.compare(sl.load(adds, feeds=feeds), baseline=baseline).assert_passes()
        (row,) = sl.compare(sl.load(replaces, feeds=feeds), baseline=baseline, providers="cpu").rows
        assert (row.verdict, row.stage) == ("wrong", None) and "o[0] is 5.0, but should be 6.0" in row.detail
    with pytest.raises(sl.ScatterError, match="but its baseline's are d"):
        sl.compare(sl.load(adds), baseline=model_of("o = Neg (d)", "float[4] d"))


@pytest.mark.parametrize(
    ("options", "conclusion"),
    [
        ({}, "passes"),
        pytest.param({"exporters": "torchscript"}, "fails", marks=pytest.mark.upstream),
        ({"exporters": "scatterlab", "providers": ["cpu", "cuda:99"]}, "untested"),
    ],
)
def test_a_refusal_counts_only_where_it_was_asked_for(options, conclusion):
    call = sl.scatter_reduce([9.0, 9.0], 0, [0, 0], [1, 2], "amax", include_self=False)
    report = sl.compare(call, **options)
    assert report.conclusion == conclusion and repr(report).lower().startswith(conclusion)


@pytest.mark.upstream
def test_a_subject_that_no_route_takes_is_untested():
    assert sl.compare(sl.scatter_nd([False], [[0]], [True], "max")).conclusion == "untested"
