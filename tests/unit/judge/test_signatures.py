import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.judge.signatures import clean_message, headline, signature


def of(message, stage="convert"):
    return signature("fail", stage, clean_message(message))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Load model from /tmp/a/model.onnx failed", "Load model from /home/b/x/model.onnx failed"),
        ("for Erf(13) node with name 'Erf_3'", "for Erf(13) node with name '/model/act/Erf'"),
        ("cannot use <Node at 0x7f3a>", "cannot use <Node at 0x55e1b0>"),
        ("Torch var stride_width.1 not found", "Torch var stride_width.17 not found"),
        ("node 24 (gelu) got 2 input(s)", "node 131 (gelu) got 2 input(s)"),
        ("at model.cc:146 in Conv_12", "at model.cc:179 in Conv_98"),
        ("Could not guard on 4*u1 > 4000", "Could not guard on 4*u7 > 4000"),
        ("\x1b[31mValueError\x1b[0m: bad", "ValueError: bad"),
        ("torch 2.5.0+cpu is untested", "torch 2.10.1+cu128 is untested"),
        ("ValueError: bad\nat line 3 of a.py", "ValueError: bad\nsomewhere else"),
        (
            "RuntimeError: Exporting the operator fft_rfft to ONNX opset version 13 is not supported. "
            "Please feel free to request support or submit a pull request on PyTorch GitHub.",
            "UnsupportedOperatorError: Exporting the operator 'aten::fft_rfft' to ONNX opset version 14 is not "
            "supported. Please feel free to request support or submit a pull request on PyTorch GitHub: https://a.b/c.",
        ),
        ("Exporting the operator fft_rfft to ONNX", "Exporting the operator ::fft_rfft to ONNX"),
        ("op 'roi_align' not implemented", "op 'torchvision::roi_align' not implemented"),
    ],
)
def test_noise_does_not_change_a_signature(one, other):
    assert of(one) == of(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("op 'torchvision::roi_align' not implemented", "op 'torchvision::nms' not implemented"),
        ("op 'quantized::add' not implemented", "op 'aten::add' not implemented"),
        ("op 'conv2d' not implemented", "op 'conv3d' not implemented"),
        ("unsupported dtype float16", "unsupported dtype float64"),
        ("KeyError: x", "ValueError: x"),
        ("RuntimeError:\n\nno kernel", "RuntimeError:\n\nbad shape"),
        ("Killed by SIGSEGV.", "Killed by SIGILL."),
    ],
)
def test_another_fault_has_another_signature(one, other):
    assert of(one) != of(other)


def test_the_stage_is_part_of_the_fault():
    assert of("KeyError: x", "export") != of("KeyError: x", "run")


def test_a_cause_below_a_stack_trace_comes_first():
    message = (
        "RuntimeError: The following operation failed in the TorchScript interpreter.\n"
        "Traceback of TorchScript (most recent call last):\n  File x, line 1\nRuntimeError: index out of range\n"
    )
    assert headline(clean_message(message)) == "RuntimeError: index out of range"


@given(st.text())
def test_any_text_has_a_signature_and_a_headline_of_one_line(text):
    message = clean_message(text)
    assert len(signature("fail", "convert", message)) == 12
    assert len(headline(message).splitlines()) <= 1 and "\x1b" not in message


@given(st.from_regex(r"(/[a-z_]{1,9}){1,5}", fullmatch=True), st.integers(0, 2**48), st.integers(0, 999))
def test_no_folder_address_or_counter_changes_a_signature(folder, address, counter):
    def said(folder, address, counter):
        return f"ValueError: node conv_{counter} at {address:#x} of {folder}/net.py has {counter} inputs"

    assert signature("fail", "run", said(folder, address, counter)) == signature("fail", "run", said("/a", 1, 2))


def test_inductors_compile_errors_are_told_apart_by_what_the_compiler_said():
    def said(folder, complaint):
        opening = "InductorError: CppCompileError: C++ compile error"
        return clean_message(
            f"{opening}\n\nCommand:\ng++ /{folder}/a.cpp\n\nOutput:\n/{folder}/a.cpp:12:3: error: {complaint}"
        )

    one, same, other = said("a", "no match for 'operator+'"), said("b", "no match for 'operator+'"), said("a", "no tmp")
    assert one.splitlines()[0].endswith("C++ compile error: no match for 'operator+'")
    assert (
        signature("fail", "convert", one) == signature("fail", "convert", same) != signature("fail", "convert", other)
    )
    assert clean_message(one) == one


IR_VERSION = (
    "Fail: [ONNXRuntimeError] : 1 : FAIL : Load model from /home/ci/.cache/torchmatrix/scratch/0a1b2c3d/tmpq8w7e6r5/"
    "model.onnx failed:/onnxruntime_src/onnxruntime/core/graph/model.cc:179 onnxruntime::Model::Model(onnx::ModelProto"
    "&&, const PathString&, const IOnnxRuntimeOpSchemaRegistryList*, const onnxruntime::logging::Logger&, const "
    "onnxruntime::ModelOptions&) Unsupported model IR version: 10, max supported IR version: 9"
)


@pytest.mark.parametrize("padding", [0, 100, 2000])
def test_a_long_message_is_never_cut_before_its_cause(padding):
    shown = headline(clean_message(IR_VERSION.replace("failed:", "failed " + "again " * padding)))
    assert len(shown) <= 400
    assert shown.startswith("Fail: [ONNXRuntimeError]")
    assert shown.endswith("Unsupported model IR version: 10, max supported IR version: 9")


def test_keeping_the_end_of_a_long_message_leaves_its_signature():
    text = "word " * 2000
    as_format_1_cut_it = f"{text[:4000]} [the log has the rest]"
    assert signature("fail", "run", clean_message(text)) == signature("fail", "run", as_format_1_cut_it)


def test_violated_constraints_are_shown_with_their_cause_and_signed_as_before():
    opening = 'UserError: Constraints violated (batch)! For more information, run with TORCH_LOGS="+dynamic".'
    cause = "You marked batch as dynamic but your code specialized it to be a constant (3)."
    message = f"{opening}\n  - {cause}\nSuggested fixes:\n  batch = 3"
    assert headline(message) == f"UserError: Constraints violated (batch): {cause}"
    assert of(message) == of(opening)
