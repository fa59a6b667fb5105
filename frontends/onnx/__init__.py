from converter.frontend import Frontend

frontend = Frontend("onnx", lambda source: None, None)
