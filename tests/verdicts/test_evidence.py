"""A pass is earned: each way in which a comparison of whole models could pass, or blame, without evidence."""

import json
import pickle

import numpy as np
import onnx
import pytest
import torch

import scatterlab as sl
from scatterlab.cli import main

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow]

HEADER = '<ir_version: 9, opset_import: ["" : 18, "trt" : 1]>'
SCATTER = "(float[4] d, int64[2] i, float[2] u) => (float[4] o) {{ s = ScatterElements (d, i, u) {} }}"
FEEDS = {"d": [1, 2, 3, 4], "i": [0, 2], "u": [7, 9]}
INDEX = torch.tensor([0, 2])


def parse(graph):
    return onnx.parser.parse_model(f"{HEADER} g {graph}")


def of_onnx(graph, feeds=None, **options):
    options |= {"baseline": parse(options["baseline"])} if isinstance(options.get("baseline"), str) else {}
    return sl.compare(sl.load(parse(graph), feeds=feeds), providers="cpu", **options)


def of_torch(model, *arguments, dynamic_shapes=None, exporter="torchscript", **options):
    program = sl.capture(model, arguments, dynamic_shapes=dynamic_shapes)
    return sl.compare(program, exporters=exporter, providers="cpu", **options)


def when_exported(value):
    return value * int(torch.onnx.is_in_onnx_export())


def test_integers_are_exact_beside_float16():
    report = of_torch(
        lambda x, i, ids: (x.scatter(0, i, x[:2] * 2), ids + when_exported(9)),
        *(torch.arange(4).half(), INDEX, torch.tensor([1000, 5000])),
    )
    assert report.conclusion == "fails" and "output_1[0] is 1009, but should be 1000" in report.rows[0].detail


def test_a_float32_output_is_not_loosened_by_a_float16_one_beside_it():
    report = of_torch(
        lambda x, y: (x.index_fill(0, INDEX, 9) * 1.1, y * (1 + when_exported(0.005))),
        torch.ones(4).half(),
        torch.rand(4) + 1,
    )
    assert report.conclusion == "fails" and "output_1" in report.rows[0].detail


def test_a_tolerance_follows_a_small_output_down():
    graph = "(float[1, 50000] x, int64[1, 2] i, float[1, 2] u) => (float[1, 50000] y) {{"
    graph += 's = ScatterElements <axis = 1, reduction = "add"> (x, i, u) n = {} (s) y = Softmax (n) }}'
    feeds = {"x": np.random.default_rng(0).random((1, 50000), "f"), "i": [[1, 2]], "u": [[1, 1]]}
    assert of_onnx(graph.format("Neg"), feeds, baseline=graph.format("Identity")).conclusion == "fails"
    of_onnx(graph.format("Identity"), feeds, baseline=graph.format("Identity")).assert_passes()


@pytest.mark.parametrize("filler", [-1e9, -1e4])
def test_a_huge_filler_hides_no_fault_in_the_cells_that_are_left(filler):
    hidden = torch.arange(400) > 3
    report = of_torch(
        lambda x: (x * (1 + when_exported(0.1)) + hidden * filler).index_fill(0, INDEX, 0), torch.rand(400)
    )
    assert report.conclusion == "fails"


def test_saturated_sigmoids_that_a_runtime_approximates_are_rounding():
    report = of_torch(lambda x: x.index_fill(0, INDEX, 2).sigmoid(), torch.linspace(-25, -10, 500))
    report.assert_passes()
    assert "only by rounding" in report.rows[0].detail


def test_an_integer_that_rounding_decides_is_neither_a_pass_nor_a_failure():
    def model(x):
        nudged = x.index_fill(0, INDEX, 1.0).exp().log() - when_exported(5e-7)
        return (nudged >= x - 1e-7).long()

    assert of_torch(model, torch.linspace(1.1, 1.9, 64), diagnose=False).conclusion == "untested"


NO_WRITES = """(int64[16] ids, float[16] x) => (float[16] y) <int64 token = {{{}}}, float[1] mark = {{-7}},
    int64[1] first = {{0}}> {{ square = Mul (ids, ids) hit = Equal ({}, token) found = NonZero (hit)
    i = Squeeze (found, first) n = Shape (i) u = Expand (mark, n) y = ScatterElements (x, i, u) }}"""
ADDS_ZEROS = """(float[4] d, int64[2] i, float[2] u) => (float[4] o) { zeros = Sub (u, u)
    o = ScatterElements <reduction = "add"> (d, i, zeros) }"""


def test_inputs_are_looked_for_on_which_a_scatter_writes():
    report = of_onnx(NO_WRITES.format(999, "ids"))
    assert report.summary.startswith("Passes: model agrees with ONNX's evaluator") and "generated" in report.summary
    assert 999 in report.rows[0].exported.feeds["ids"]
    of_onnx(NO_WRITES.format(999, "ids"), {"ids": [1] * 16, "x": [1] * 16}).assert_passes()
    of_torch(lambda x, ids: x.masked_fill(ids == 999, 7), torch.ones(4), torch.arange(4)).assert_passes()


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: of_onnx(NO_WRITES.format(-5, "square")), "made no writes"),
        (lambda: of_torch(lambda x: x.masked_fill(x * x < -1, 7), torch.ones(4)), "made no writes"),
        (lambda: of_torch(lambda x, i: x.index_put((i,), x[i]), torch.rand(4), INDEX), "changed no cell"),
        (lambda: of_onnx(ADDS_ZEROS), "changed no cell"),
        (lambda: of_onnx(SCATTER.format("o = Identity (s)"), FEEDS, atol=1e30), "would accept all zeros"),
        (lambda: of_onnx(SCATTER.format("o = Identity (s)"), FEEDS, rtol=1), "would accept all zeros"),
        (lambda: of_onnx(SCATTER.format("z = Sub (s, s) o = Div (z, z)"), FEEDS), "it is NaN"),
    ],
)
def test_a_check_that_could_not_have_failed_is_untested(make, why):
    report = make()
    assert report.conclusion == "untested" and why in report.summary, report


def test_an_empty_index_of_the_users_and_an_output_that_really_is_zero_are_fair():
    empty = {"d": [1, 2, 3, 4], "i": np.zeros(0, int), "u": np.zeros(0, "f")}
    of_onnx(SCATTER.format("o = Identity (s)").replace("[2]", "[n]"), empty).assert_passes()
    of_onnx(SCATTER.format("o = Sub (s, s)"), FEEDS).assert_passes()
    # No input can change this mask.
    of_torch(lambda x: x.masked_fill(torch.ones(1, 1).triu(1).bool(), 7), torch.rand(1, 1)).assert_passes()


LOOP = """(float[4] d, int64[2] i, float[2] u) => (float[4] o) <int64 count = {{100}}, bool go = {{1}},
    int64 last = {{{}}}, float nan = {{nan}}> {{
    s = Loop (count, go, d) <body = b (int64 n, bool c, float[4] x) => (bool on, float[4] y) {{ on = Identity (c)
    k = Cast <to = 1> (n) grown = Add (u, k) is_last = Equal (n, last) v = Where (is_last, nan, grown)
    y = ScatterElements <reduction = "max"> (x, i, v) }}> {} }}"""


def test_a_nested_scatter_passes_only_if_its_writes_show():
    of_onnx(LOOP.format(-1, "o = Identity (s)"), FEEDS).assert_passes()
    report = of_onnx(LOOP.format(-1, "z = Sub (s, s) o = Add (z, d)"), FEEDS)
    assert report.conclusion == "untested" and "dropping its writes does not show" in report.summary


@pytest.mark.upstream
def test_every_run_of_a_nested_scatter_is_judged():
    # The NaN that is written in run 90 is dropped by the next.
    report = of_onnx(LOOP.format(90, "o = Identity (d)"), FEEDS, diagnose=False)
    assert (report.rows[0].verdict, report.rows[0].culprit) == ("wrong", 91)


@pytest.mark.parametrize(
    ("exporter", "question"), [("torchscript", torch.jit.is_tracing), ("dynamo", torch.compiler.is_exporting)]
)
def test_a_models_own_branch_is_not_the_exporters_fault(exporter, question):
    def model(source, index):
        return torch.zeros(3).scatter_reduce(0, index, source, "amax", include_self=bool(question()))

    report = of_torch(model, torch.tensor([-1.0, -2.0, 3.0]), torch.tensor([0, 0, 2]), exporter=exporter)
    assert (report.conclusion, report.rows[0].stage) == ("fails", "model")
    assert "test_evidence.py, line" in report.rows[0].detail and "Project to report it to" not in report.bug_report()
    assert not question()


@pytest.mark.upstream
def test_a_harmless_branch_does_not_excuse_the_exporter():
    def model(x, i):
        return (x.clone() if torch.jit.is_tracing() else x).index_add(0, i * 0, x[:2])

    assert of_torch(model, torch.rand(4), INDEX).rows[0].stage == "export"


class Decoder(torch.nn.Module):
    def __init__(self, fault=0):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 2, 8, 4))
        self.fault = fault

    def forward(self, key, position):
        self.keys[:, :, position] = key
        seen = (torch.arange(8) <= position)[None]
        out = torch.nn.functional.scaled_dot_product_attention(key, self.keys, self.keys, attn_mask=seen)
        return out + when_exported(self.fault) * position


def test_made_up_inputs_stay_near_the_example_are_named_and_hide_nothing():
    example = torch.rand(1, 2, 1, 4), torch.tensor([0])
    assert of_torch(Decoder(), *example, exporter="dynamo").summary.startswith("Untested: the write to the buffer keys")
    report = of_torch(Decoder(fault=1), *example, exporter="dynamo", diagnose=False)
    assert "made up with integers beyond the example's" in report.summary and "buffer keys" in report.untested[0]
    assert report.rows[0].inputs["position"] == 1


def test_our_time_limit_is_nobodys_fault():
    script = """class Slow(nn.Module):
    def forward(self, x):
        __import__("time").sleep(60 if torch.onnx.is_in_onnx_export() else 0)
        return x.index_fill(0, torch.tensor([1]), 5)
torch.onnx.export(Slow(), (torch.zeros(3),), "m.onnx", dynamo=False)"""
    report = sl.compare(sl.from_code(script, timeout=6))
    assert (report.conclusion, report.failed) == ("untested", []) and "ran out of time" in repr(report)


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_both_sides_get_the_same_draws(exporter):
    def model(x, spread):
        noisy = x.index_fill(0, INDEX, 3) + torch.randn_like(x) * spread + torch.rand(4)
        return torch.nn.functional.dropout(noisy, 0.25) if exporter == "dynamo" else noisy

    of_torch(lambda x: model(x, 1), torch.rand(4), exporter=exporter).assert_passes()
    faulty = of_torch(lambda x: model(x, 1 + when_exported(1)), torch.rand(4), exporter=exporter, diagnose=False)
    assert faulty.conclusion == "fails"


def test_a_random_onnx_model_is_compared_whole_with_its_baseline_and_when_it_is_rewritten():
    graph = SCATTER.format("n = RandomNormalLike <scale = SCALE> (s) o = Add (s, n)")
    usual, wider = graph.replace("SCALE", "1.0"), graph.replace("SCALE", "2.0")
    of_onnx(usual, FEEDS, baseline=usual).assert_passes()
    assert of_onnx(wider, FEEDS, baseline=usual).conclusion == "fails"
    sl.rewrite(parse(usual), avoid=["ScatterElements", "ScatterND"]).report.assert_passes()


@pytest.mark.parametrize("domain", ["trt.", ""])
def test_the_scatters_after_a_plugin_are_listed_and_judged(domain):
    graph = f"""(float[4] d, int64[2] i, float[2] u) => (float[4] o) {{ p = {domain}Plugin (d)
        o = ScatterElements <reduction = "max"> (p, i, u) }}"""
    report = of_onnx(graph, FEEDS)
    assert len(report.subject.calls) == 1 and "right when it runs alone" in report.rows[0].detail
    assert report.rows[0].verdict == "unsupported"
    # ONNX Runtime's max drops a NaN.
    assert of_onnx(graph, FEEDS | {"i": [0, 0], "u": [np.nan, 1]}).rows[0].culprit == 0


class Neighbours(torch.nn.Module):
    def forward(self, x):
        # A trace keeps the path that the example took.
        return x.index_fill(1, INDEX, 9) + (x[1] if x.shape[0] > 1 else 0)


def test_each_dynamic_axis_is_tried_at_1():
    report = of_torch(Neighbours(), torch.rand(5, 3), dynamic_shapes=({0: "tokens"},), diagnose=False)
    assert report.conclusion == "fails" and "size 1 on axis 0 of x" in report.summary and "x 1×3" in report.shapes
    report = of_torch(lambda x: x.index_fill(0, INDEX, 9), torch.rand(5), dynamic_shapes=({0: "n"},))
    assert report.conclusion == "passes" and any("not tried with size 1" in note for note in report.notes)


ROWS = """(float[n, m] d, int64[n, 1] i) => (float[n, m] o) <int64[1] at = {{{}}}> {{ u = Gather <axis = 1> (d, at)
    v = Neg (u) o = ScatterElements <axis = 1> (d, i, v) }}"""


def test_the_shapes_that_a_user_names():
    report = of_onnx(ROWS.format(0), shapes={"d": "1x1..8x2048"})
    report.assert_passes()
    assert report.shapes[1:] == ["d 1×1, i 1×1", "d 5×1025, i 5×1", "d 8×2048, i 8×1"]
    assert "Shapes tried: " in repr(report) and json.loads(report.to_json())["shapes"] == report.shapes
    assert "raises an error for the shape d 1×1" in of_onnx(ROWS.format(2), shapes={"d": "1x1..8x9"}).summary
    of_onnx(ROWS.format(2), shapes={"d": [(1, 3), (8, 9)]}).assert_passes()
    assert "does not take" in of_onnx(SCATTER.format("o = Neg (s)"), FEEDS, shapes={"d": "5"}).rows[0].detail


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": "1x1"}, "the inputs are d, i"),
        ({"d": "4"}, "has 2 axes"),
        ({"d": "8x8..1x1"}, "smallest shape of d first"),
        ({"d": "1x-1"}, "Write one as"),
        ({"d": "1x1..1000000x1000000"}, "past the limit"),
        ("d:1x1", "must map input names"),
    ],
)
def test_shapes_that_cannot_be_used(shapes, message):
    with pytest.raises(sl.ScatterError, match=message):
        of_onnx(ROWS.format(0), shapes=shapes)


def test_checking_against_an_old_model_or_saved_outputs_with_several_feeds(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, ending in {"old": "o = Abs (s)", "same": "n = Neg (s) o = Max (s, n)", "new": "o = Relu (s)"}.items():
        onnx.save(parse(SCATTER.format(ending)), f"{name}.onnx")
    for name, sign in {"plus": 1, "minus": -1}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(FEEDS | {"u": [7 * sign, 9]}))
    np.savez("out.npz", o=np.float32([7, 2, 9, 4]))

    def check(line):
        return main(["check", *line.split(), "--strict", "--provider", "cpu"]), "".join(capsys.readouterr())

    both = "--feeds plus.json --feeds minus.json"
    assert check(f"same.onnx --against old.onnx {both}")[1].startswith("Passes: same.onnx agrees with old.onnx")
    assert check(f"same.onnx --against out.npz --against out.npz {both}")[0] == 0
    for against in ("--against old.onnx", "--against out.npz --against out.npz"):
        status, printed = check(f"new.onnx {against} {both}")
        assert status == 1 and "for minus.json" in printed.splitlines()[0]
    # Generated inputs find it too.
    assert check("new.onnx --against old.onnx")[0] == 1
    np.savez("other.npz", logits=np.zeros(4), hidden=np.zeros(4))
    for line, message in {
        f"new.onnx --against out.npz {both}": "one set of saved outputs for each",
        "new.onnx --against out.npz": "need the inputs that gave them",
        "new.onnx --against other.npz --feeds plus.json": "should hold the outputs o",
        "new.onnx --against absent.onnx": "cannot be read",
        "new.onnx --against old.onnx --report old.onnx": "would overwrite",
        "new.onnx --shape 4": "Name each input once",
    }.items():
        status, printed = check(line)
        assert status == 2 and message in printed, printed


def test_a_narrower_output_is_compared_in_the_wider_dtype():
    graph = (
        "(int64[2] d, int64[1] i, int64[1] u) => ({}[2] o) {{ s = ScatterElements (d, i, u) o = Cast <to = {}> (s) }}"
    )
    narrow, wide = graph.format("int32", 6), graph.format("int64", 7)
    of_onnx(narrow, {"d": [1, 2], "i": [0], "u": [5]}, baseline=wide).assert_passes()
    assert of_onnx(narrow, {"d": [1, 2**40], "i": [0], "u": [5]}, baseline=wide).conclusion == "fails"


def test_a_row_is_plain_data():
    (row,) = of_onnx(SCATTER.format("o = Neg (s)"), FEEDS).rows
    assert b"Examiner" not in pickle.dumps((row._about, row._judgement, row.route))


def filled(x):
    return x.index_fill(-1, INDEX, 9.0)


def test_a_grown_input_has_no_equal_rows():
    def mixes_rows(x):
        return filled(x) + (x[:1] if torch.onnx.is_in_onnx_export() else x)

    report = of_torch(mixes_rows, torch.rand(1, 4), dynamic_shapes=({0: "b"},), shapes={"x": "1x4..8x4"})
    assert report.conclusion == "fails" and "the shape x 5×4" in report.summary


def test_a_dynamic_axis_of_size_1_is_grown_even_if_another_has_named_shapes():
    def looping(x, y):
        return torch.stack([filled(row) for row in x]), y * 2

    arguments = (torch.rand(1, 4), torch.rand(3))
    report = of_torch(looping, *arguments, dynamic_shapes=({0: "b"}, {0: "k"}), shapes={"y": "1..8"})
    assert report.conclusion == "fails" and "size 2 on axis 0 of x" in report.summary


def test_an_example_of_zeros_hides_no_frozen_factor():
    assert of_torch(lambda x: filled(x * float(x.abs().max())), torch.zeros(2, 4)).conclusion == "fails"


def test_a_branch_that_a_trace_lost_is_found_by_its_token():
    def branching(x, ids):
        return -filled(x) if (ids == 999).any() else filled(x)

    assert "a number that the model looks for" in of_torch(branching, torch.rand(4), torch.arange(4)).summary


def test_the_fillers_of_a_mask_set_no_scale():
    def two_masks(x, first, second):
        return filled(x), first * -1e9 + second * -1e9 + when_exported(-1e4)

    masks = torch.tensor([[0, 1, 1, 0], [0, 0, 1, 1]]).bool()
    assert of_torch(two_masks, torch.rand(4), *masks).conclusion == "fails"


def test_a_fill_of_nans_is_put_to_the_test():
    of_torch(lambda x: x.masked_fill(x.isnan(), 0), torch.rand(4)).assert_passes()


WRITES_AT = """(int64[4] ids, float[4] x) => (float[4] y) <int64 token = {{999}}, float[1] u = {{-7}}> {{
    {} is_token = Equal (looked_at, token) places = NonZero (is_token) i = Transpose (places) n = Shape <end = 1> (i)
    us = Expand (u, n) y = ScatterND (x, i, us) }}"""
UNCHANGED = "(int64[4] ids, float[4] x) => (float[4] y) { y = Identity (x) }"


def test_a_scatter_that_only_the_baseline_has_must_write():
    assert of_onnx(UNCHANGED, baseline=WRITES_AT.format("looked_at = Identity (ids)")).conclusion == "fails"
    never = of_onnx(UNCHANGED, baseline=WRITES_AT.format("looked_at = Sign (ids)"))
    assert never.conclusion == "untested" and "of the baseline made no writes" in never.summary


@pytest.mark.parametrize(("ours", "theirs"), [("a, a", "a, b"), ("a, b", "a, a"), ("b, c", "a, b")])
def test_outputs_that_cannot_be_paired_are_refused(ours, theirs):
    def giving(names):
        outputs = ", ".join(f"float[4] {name}" for name in names.split(", "))
        return f"(float[4] x) => ({outputs}) {{ a = Neg (x) b = Abs (x) c = Relu (x) }}"

    with pytest.raises(sl.ScatterError, match="neither by name nor by position"):
        of_onnx(giving(ours), baseline=giving(theirs))


def test_a_baseline_must_take_the_same_inputs():
    graph = "({} x) => (float[?] y) {{ y = Cast <to = 1> (x) }}"
    for declared in ("float[5]", "int64[4]"):
        with pytest.raises(sl.ScatterError, match="does not take the model's inputs"):
            of_onnx(graph.format("float[4]"), baseline=graph.format(declared))
    assert "takes only 4" in of_onnx(graph.format("float[4]"), baseline=graph.format("float[n]")).notes[-1]


def test_saved_outputs_may_hold_another_order_of_duplicates():
    report = of_onnx(SCATTER.format("o = Abs (s)"), FEEDS | {"i": [0, 0]}, baseline={"o": np.float32([7, 2, 3, 4])})
    assert {row.verdict for row in report.rows} == {"allowed"}
    report = of_onnx(SCATTER.format("o = Abs (s)"), FEEDS | {"i": [0, 0]}, baseline={"o": np.float32([5, 2, 3, 4])})
    assert report.conclusion == "untested"


def test_a_model_that_runs_only_with_its_nodes_renamed_does_not_pass():
    report = of_onnx(SCATTER.format("[x] n = Neg (s) [x] o = Abs (n)"), FEEDS)
    assert report.conclusion == "untested" and "2 nodes are named x" in report.summary


def test_an_optional_output():
    of_onnx(SCATTER.format("o = Optional (s)").replace("float[4] o", "optional(float[4]) o"), FEEDS).assert_passes()
