# Every model runs through every back end on every torch. docs/configuration.md lists all keys.

torch:
  # 1.12 means the newest 1.12.x. Both old releases get one coremltools, so that only torch moves.
  - {version: 1.11, pins: {coremltools: 6.2}}
  - {version: 1.12, pins: {coremltools: 6.2}}
  - latest

backends: [eager, torchscript, onnxruntime, coreml, tvm]

# Zoo names. A path to your own Python file with build() and inputs() works the same way.
models:
  - fasterrcnn_mobilenet_v3_large_fpn
  - inception_v3
  - resnet18
  - mobilenet_v2
  - vit_small
  - digits_cnn
  - unet_small
