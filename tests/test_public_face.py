"""What programs rely on. A release may add to these lists, and never take from them."""

import inspect
import re

import typer

import converter
from converter import weights
from converter.cli import app
from converter.options import OPTIONS
from converter.report import Report
from tests.support import ROOT

SOURCE = """--from --weights --weights-prefix --ignore-weights --method --arg --task --adapter --signature --input-shape
    --input-type --input-tensor --output-tensor --sample --trust-code --plugin"""
CHECKING = """--rename --channels-first --expect --save-expect --reference-python --tolerance --min-cosine
    --input-range --report"""
FLAGS = {
    "MODEL": f"""{SOURCE} {CHECKING} -o --output --to --data --inline-weights --opset --optimize --no-optimize
        --checks --no-checks --target
        --metadata --precision --quantize --calibration --activations --keep-fp32 --verify --no-verify""",
    "inspect": f"{SOURCE} --graph --target",
    "operators": "--from",
    "verify": f"{SOURCE} {CHECKING} --precision --quantize --calibration",
    "weights list": "",
    "weights externalize": "-o --output --data --tensor --append --update --max-file-size",
    "weights inline": "-o --output",
    "run": f"""{SOURCE} --input --output --save --repeat --scale --offset --mean --std --reverse-channels --center-crop
        --labels --top --softmax --runtime --device --library --timeout --delegate --exclude-operator --save-parts""",
    "runtimes": "--library",
    "doctor": "",
    "batch": """--jobs --timeout --only --shard --scheduler --fail-fast --dry-run --cache --no-cache --cache-size
        --junit --summary --trust-code --schema""",
}


def words(text):
    return set(text.split())


def test_names():
    assert set(converter.__all__) == words("""convert inspect verify rules_for Builder Delegate Report Session Refusal
        ConversionError UsageError UnreadableModelError UnsupportedModelError VerificationError SetupError""")
    assert all(getattr(converter, name).__name__ == name for name in converter.__all__)
    assert set(weights.__all__) == words("""WeightInfo list_weights externalize inline read_weight replace_weight
        walk_nodes walk_values captured_values""")


def test_arguments():
    assert set(OPTIONS) == words("""from_ to target data weights weights_prefix ignore_weights
        method args task adapter signature input_shapes input_types input_ranges input_tensors output_tensors rename
        channels_first metadata sample opset precision quantize calibration activations keep_fp32 optimize checks
        inline_weights verify expect save_expect reference_python tolerance min_cosine report trust_code plugins""")
    for function, parameters in {
        converter.convert: "model output options",
        converter.inspect: "model graph options",
        converter.verify: "source converted options",
        converter.Session: "model runtime device delegate exclude_operators library timeout options",
        weights.externalize: "model output data tensors append update max_file_size",
    }.items():
        assert list(inspect.signature(function).parameters) == parameters.split()


def test_flags_are_kept_and_documented():
    """migrating.md does not count, because it also lists the flags of other tools."""
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md") if path.name != "migrating.md")
    documented = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", manual))
    for path, flags in FLAGS.items():
        command = typer.main.get_command(app)
        for name in path.split():
            command = command.commands[name]
        found = {flag for p in command.params for flag in (*p.opts, *p.secondary_opts) if flag.startswith("-")}
        assert found == words(flags) | {"--json", "--debug"}
        assert found - documented == set()


def test_report_keys():
    report = Report().to_dict()
    assert set(report) == words("""status source files opset inputs outputs nodes verification compression target state
        models checks constraints notes problems error exit_status seconds""")
    assert set(report["verification"]) == words("""status reason max_error first_divergence tolerance cosine_similarity
        top1_agreement samples cause outputs layers unreached notes""")
