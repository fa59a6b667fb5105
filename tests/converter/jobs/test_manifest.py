import json
import traceback

import pytest

from converter import UsageError
from converter.jobs.manifest import Manifest, Settings, read_manifest, select
from converter.options import OPTIONS
from tests.support import ROOT

SUM = "ab" * 32


def read(tmp_path, text):
    (tmp_path / "m.yaml").write_bytes(text.encode())
    return read_manifest(tmp_path / "m.yaml")


def test_a_manifest_as_people_save_it(tmp_path):
    text = """\ufeffoutput_dir: out/modèles
defaults: {opset: 18, precision: FP16}

models:
  größe: &first {model: a b.pt2, from: PyTorch, input_shapes: {x: [batch, 3, -1]}, weights: }
  2024: {<<: *first, opset: 13, output: triton/1/model.onnx}
""".replace("\n", "\r\n")
    first, second = read(tmp_path, text).jobs
    assert (first.name, first.model, first.output) == ("größe", "a b.pt2", "out/modèles/größe.onnx")
    assert first.options == {
        "from_": "PyTorch",
        "opset": 18,
        "precision": "fp16",
        "input_shapes": {"x": ["batch", 3, -1]},
    }
    assert (second.name, second.options["opset"], second.output) == ("2024", 13, "triton/1/model.onnx")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models:\n  a:\n    model: a.pb\n    opsett: 18", r"m.yaml:4: models.a.opsett.*\n.*did you mean 'opset'"),
        ("models:\n  a: {model: a.pb}\n  a: {model: b.pb}", "m.yaml:3: 'a' is repeated from line 2"),
        ("models:\n  a:\n    weights: w", "m.yaml:2: models.a.model: is missing"),
        ("defaults:\n  precision: fp8\nmodels:\n  a: {model: a, opset: 7}", r"2 mistakes.*\n.*:2:.*'fp16'.*\n.*:4:"),
        ("models:\n  a:\n    model: https://example.invalid/a.pb", r"m.yaml:3: .*\n.*add sha256"),
        ("models:\n  a:\n    model: a\n    from: cafe", r"m.yaml:4: .*\n.*did you mean 'caffe'"),
        ("models:\n  a:\n    model: a\n    input_shapes: {x: [1, 2.5]}", "1 mistake.*\n.*m.yaml:4"),
        ("models:\n  a: {model: a, quantize: static}", "--calibration"),
        ("models:\n  a: {model: a}\n  b: {model: b, output: build/a.onnx}", "m.yaml:3: .*as 'a' does"),
        ("models:\n  a: {model: a, depends_on: $DATA/a.csv}", "m.yaml:2: .*a variable cannot be part of a path"),
        ('models:\n  a: {model: "a\\0.pb"}', "m.yaml:2: .*null character"),
        ('models:\n  "a\\n::error::": {opset: 13}', r"models.a\\n::error::.model: is missing"),
        ("models:\n\ta: 1", "m.yaml:2: not valid YAML.*\n.*line 2 is indented with a tab"),
        ("output_dir:\xa0out\nmodels:\n  a: {model: a}", "line 1 has a no-break space"),
        ("models:\n  a:\n\xa0\xa0  model: a", "line 3 has a no-break space"),
        ("```yaml\nmodels: {a: {model: a}}\n```", "line 1 is a Markdown fence"),
        ("# later", "m.yaml is empty"),
        ("- a.onnx", "should be a mapping"),
        ("models: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_a_mistake_gives_its_line_and_a_suggestion(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    ["1.10", "0123", "089", "1e3", "0x1F", "1_000", "12:30", "2024-01-02", "2024-13-45", "no", "On", "~", "null", "="],
)
def test_text_stays_as_it_was_typed_in_keys_and_values(tmp_path, text):
    lines = [f"{text}:", "  model: m", "  metadata:", f"    {text}: {text}", "  output_tensors:", f"  - {text}"]
    (job,) = read(tmp_path, "models:" + "".join(f"\n  {line}" for line in lines)).jobs
    assert (job.name, job.output) == (text, f"build/{text}.onnx")
    assert job.options == {"metadata": {text: text}, "output_tensors": [text]}


def test_numbers_truth_values_and_null_keep_their_meaning(tmp_path):
    text = """defaults: ~
models:
  a:
    model: m
    weights: ~
    output: null
    opset: 018
    verify: yes
    optimize: off
    tolerance: 1e-3
    input_shapes: {0: [010, ~, null, -1, no], 1: 4}
    input_ranges: {0: [-1, .5]}
    args: {a: 1.10, b: "1.10", c: [1, true, ~], d: 1e-3, e: 12:30, f: {1: 2024-01-02}, g: }
"""
    (job,) = read(tmp_path, text).jobs
    assert json.dumps(job.options, sort_keys=True) == json.dumps(
        {
            "opset": 18,
            "verify": True,
            "optimize": False,
            "tolerance": 0.001,
            "input_shapes": {"0": [10, None, None, -1, "no"], "1": "4"},
            "input_ranges": {"0": [-1.0, 0.5]},
            "args": {
                "a": 1.1,
                "b": "1.10",
                "c": [1, True, None],
                "d": 0.001,
                "e": "12:30",
                "f": {"1": "2024-01-02"},
                "g": None,
            },
        },
        sort_keys=True,
    )


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_how_a_manifest_was_saved_changes_nothing(tmp_path, line_end):
    text = "---\nmodels: #\n  \n  a:  \n    model: a\n    verify: FALSE\n    opset: '17'\n    metadata: {k: 'a:\xa0b'}"
    (job,) = read(tmp_path, text.replace("\n", line_end)).jobs
    assert job.options == {"verify": False, "opset": 17, "metadata": {"k": "a:\xa0b"}}


def test_unusual_manifests_of_the_last_release_load(tmp_path):
    plan = read(tmp_path, "output_dir: ~\nmodels: {a: {model: a, args: {id: 0123}, input_shapes: {x: [1.0, '2']}}}")
    assert (plan.jobs[0].output, "write ~/ for your home" in plan.notes[0]) == ("build/a.onnx", True)
    assert json.dumps(plan.jobs[0].options) == '{"args": {"id": "0123"}, "input_shapes": {"x": [1, "2"]}}'


def test_a_tilde_starts_a_path_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    text = """output_dir: ~/out
defaults: {depends_on: ~/lib}
models: {a: {model: ~/a.py:f, weights: ~/w, plugins: [~/p.py], report: ~/r.html, depends_on: [$SIZE], method: ~/}}"""
    (job,) = read(tmp_path, text).jobs
    assert (job.model, job.output, job.depends_on) == (
        "/home/me/a.py:f",
        "/home/me/out/a.onnx",
        ["/home/me/lib", "$SIZE"],
    )
    assert job.options == {
        "weights": "/home/me/w",
        "plugins": ["/home/me/p.py"],
        "report": "/home/me/r.html",
        "method": "~/",
    }
    text = f"models: {{1.10: {{platform: onnx, model_file_path: ~/a.onnx, model_sha256_checksum: {'01' * 32}}}}}"
    (job,) = read(tmp_path, text).jobs
    assert (job.name, job.model, job.checksums) == ("1.10", "/home/me/a.onnx", {"model": "01" * 32})


@pytest.mark.parametrize(
    "model",
    [
        "a: {model: 'ftp://me:hunter2@host/m.onnx'}",
        "a: {model: ' https://me:hunter2@host/m.onnx'}",
        "a: {model: m, sample: 'https://host/s.npz?token=hunter2'}",
        "a: {model: m, opset: 'https://host/?token=hunter2'}",
        "a: {model: m, from: 'https://host/?token=hunter2'}",
        "a: {model: https://host/m.onnx?token=hunter2}",
        "a: {model:https://me:hunter2@host/m.onnx}",
        "https://me:hunter2@host/m.onnx:",
    ],
)
def test_no_mistake_shows_the_secret_of_a_url(tmp_path, model):
    with pytest.raises(UsageError) as caught:
        read(tmp_path, f"models:\n  {model}")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_the_keys_are_the_options_of_the_api_and_the_schema_is_published():
    assert set(Settings.model_fields) == set(OPTIONS)
    assert json.loads((ROOT / "docs" / "manifest.schema.json").read_text()) == Manifest.model_json_schema()


def test_shards_cover_the_jobs_whatever_their_order(tmp_path):
    jobs = read(tmp_path, "models:\n" + "".join(f"  {name}: {{model: m}}\n" for name in "ecadb")).jobs
    for order in (jobs, jobs[::-1]):
        assert [{job.name for job in select(order, [], f"{i}/2")} for i in (1, 2)] == [set("ace"), set("bd")]
    for only, shard in ((["f"], None), ([], "0/2"), ([], "3/2")):
        with pytest.raises(UsageError):
            select(jobs, only, shard)


def test_a_mace_file_means_what_it_does_to_mace(tmp_path):
    plan = read(
        tmp_path,
        f"""library_name: demo
target_abis: [arm64-v8a]
models:
  faces:
    platform: caffe
    model_file_path: det.prototxt
    weight_file_path: https://example.invalid/det.caffemodel
    weight_sha256_checksum: {SUM}
    subgraphs:
      - input_tensors: [data, extra]
        input_shapes:
          - 1,30,40,3
          - 1,7
        input_ranges: 0,255
        output_tensors: prob
        output_shapes: 1,1,1,10
        validation_threshold: {{CPU: 0.99, GPU: 0.9}}
    runtime: cpu+gpu
    data_type: fp16_fp32
  words:
    platform: TensorFlow
    model_file_path: frozen.pb
    subgraphs:
      - {{input_tensors: x, input_shapes: "1,3,8,9", input_data_formats: NCHW, input_data_types: int32}}
    runtime: dsp
    quantize: 1
""",
    )
    faces, words = plan.jobs
    assert plan.notes == ["these keys of MACE do not apply: library_name, runtime, target_abis"]
    assert faces.options["input_shapes"] == {"data": [1, 3, 30, 40], "extra": [1, 7]}
    assert faces.options["input_ranges"] == {"data": [0, 255], "extra": [0, 255]}
    assert (faces.options["precision"], faces.options["min_cosine"], faces.checksums) == (
        "fp16",
        0.99,
        {"weights": SUM},
    )
    assert (words.options["input_shapes"], words.options["channels_first"]) == ({"x": [1, 8, 9, 3]}, ["x"])
    assert (words.options["quantize"], words.options["input_types"]) == ("dynamic", {"x": "int32"})
