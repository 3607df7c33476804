"""Opens an exported network in ONNX Runtime."""

import onnxruntime

from flowsight.capture.errors import ModelError


def open_session(network: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # frames are too small to share out
    options.log_severity_level = 4  # errors come back as exceptions
    try:
        return onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise ModelError(f"cannot load the checkpoint's network: {error}") from error
