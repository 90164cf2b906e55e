"""One module a back end, and the helpers that they share. `hooks` says what a module provides."""

# The registry: each name is a module here. Reports list the back ends in this order.
BUILT_IN = (
    "eager",
    "inductor",
    "aotinductor",
    "torchscript",
    "coreml",
    "executorch",
    "litert",
    "onnxruntime",
    "openvino",
    "tensorrt",
    "tvm",
)
