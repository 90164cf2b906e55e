torch: [1.11, 1.12]
backends: [{name: onnxruntime, opset: 13}, coreml]
pins: {coremltools: 5.2.0}
models: [gelu.py]
slowdowns: {budget: 0}
